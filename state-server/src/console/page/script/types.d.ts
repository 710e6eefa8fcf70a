// What `page/*.rs` and the routes send. Every string in it is text, and never markup.

type Child = Node | string | number | false | null | undefined | Child[];

interface Said { role: string; name: string | null; text: string; notes: string[] }
type Item = string | Said;
interface Cells { text?: string; items?: Item[]; entries?: Iterable<[string, string]> }
interface Value { text?: string; items?: Item[]; entries?: Map<string, string> }

interface Effect {
  field: string;
  author: string;
  node: string;
  verb: string;
  what: string;
  parts: [string, string][] | null;
  dropped: boolean;
  clears: boolean;
  op: { set?: Cells; append?: Item; put?: [string, string]; replace?: [number, Item]; remove?: number; removeKey?: string; removeItem?: Item };
}
interface Write { step: number; effect: Effect }
interface Stop { kind: string; message: string }
type Totals = Record<string, number>;
interface Call { path: string; title: string; site: string; unfinished: string[]; graph: string | null; steps: Step[] }

interface OpenStep { nodes: string[]; stops: Stop[]; calls: Call[]; uncommitted: [string, string, string][]; totals: Totals }
interface Step extends OpenStep {
  step: number;
  kind: string;
  title: string;
  parent: number | null;
  checkpoint?: string;
  at?: number;
  reads: [string, string[]][];
  effects: Effect[];
  routes: { from: string; node: string; to: string[]; said: string; failure: string | null }[];
  spent?: string;
  gaps: { field: string; message: string }[];
  base?: [string, Cells][] | null;
}

interface StateField { name: string; merge: string; owner: string | null; hidden: boolean }
interface Box { shape: string; inner: boolean; lines: string[]; x: number; y: number; width: number; height: number }
interface Picture { boxes: Box[]; lines: { from: number; to: number; line: string; label: string; points: number[][] }[] }
interface Graph { name: string; fields: StateField[]; picture: Picture | null }

interface Plain { text?: string; json?: string }
interface Subject { tool?: string | null; values: [string, Plain][]; notes?: [string, Plain][] }
interface Question {
  thread: string;
  threadName: string;
  graph?: string | null;
  id: string;
  digest: string;
  step: number;
  asker: string;
  node: string;
  site: string;
  askedAt: number;
  expiresAt: number | null;
  answeredAt: number | null;
  key: string;
  payload: string;
  subject: Subject;
  form: { schema: Schema | null; start?: string; tool?: string } | null;
  expects: string | null;
  reopened: string | null;
  untrusted: string | null;
  needs: string | null;
  objections?: [string | null, string | null] | null;
  edits: { by: string; json: string; subject: Subject }[];
  edited: Subject | null;
  pending: boolean;
  verdict: string;
  outcome: { word: string; tone: string; detail: string; isFinal: boolean };
  sent: { count: number; key: string } | null;
  commands: [string, string][];
}

interface Standing { state: string; reason: string | null; until: number | null }
interface Run { id: string; standing: Standing; submitted: number; updated: number; firstStep: number | null; isOver: boolean; isDirect: boolean; resume: string | null; signals: string[] }

interface Thread {
  thread: string;
  standing: Standing;
  runs: Run[];
  questions: Question[];
  graphs: Record<string, Graph>;
  steps: Step[];
  /** These four come with its first step. */
  edition?: string;
  caller?: string | null;
  runTotals?: Totals;
  open?: OpenStep;
  /** A report has none of these. */
  hosted?: string | null;
  conversation?: string | null;
  may?: { run: boolean; cancel: boolean; edit: boolean; signal: boolean };
}

interface Me { name: string; tenant: string | null; graphs: string[] }
interface Count { count: number; orMore: boolean }
interface Evidence { caller: string | null; fields: [string, Cells][]; earlier: Question[] }
interface Questions { questions: Question[]; total: Count | null; next: string | null }
interface Row { id: string; name: string; graph: string | null; standing: Standing; updated: number | null; metadata: string | null }
interface GraphSummary { id: string; name: string; purpose: string | null; state: string; nodes: string[] }
interface GraphDetail {
  name: string;
  purpose: string | null;
  graph: Graph;
  manifest: { name: string; merge: string; owner: string | null; writers: string; readers: string; labels: string[] }[];
  findings: [string, string, string][];
  conversation: string | null;
  input: Schema;
}
interface Writes { schema: Schema; fields: Record<string, string>; nodes: string[] }

// What the scripts make for themselves.

interface Card { element: Element; update(asked: Question): void }
interface Page { title?: string; head?: Child; body?: Child; look(isCurrent: () => boolean): Promise<void>; leave?(): void }
/** `stay` is new each time that the page comes on show. */
interface Visit { name: string; page: Page; nodes?: (Node | string)[]; scroll: number; stay?: object }

interface Schema {
  $ref?: string;
  allOf?: Schema[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  type?: string | string[];
  title?: string;
  description?: string;
  const?: unknown;
  enum?: unknown[];
  format?: string;
  pattern?: string;
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: number;
  exclusiveMaximum?: number;
  minLength?: number;
  maxLength?: number;
  items?: Schema;
  prefixItems?: Schema[];
  minItems?: number;
  maxItems?: number;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  /** `simplified` adds these two. */
  variants?: Schema[];
  nullable?: boolean;
}
/** The place of one value in a form. One that `isWhole` needs no frame of its own. */
interface Spot { schema: Schema; root: Schema; label: string; start: any; isOptional?: boolean; isWhole?: boolean }
interface Widget { element: Element; read(): unknown; isEmpty?(): boolean }
interface Field { element: Element; read(): any; isTouched(): boolean }

interface JSON { rawJSON(text: string): object; isRawJSON(value: unknown): boolean }
