// What `page/*.rs` and `console.rs` send. Every string in it is text, and never markup.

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
interface Call { path: string; title: string; graph: string | null; steps: Step[] }

interface OpenStep { nodes: string[]; stops: Stop[]; calls: Call[]; uncommitted: [string, string, string][] }
interface Step extends OpenStep {
  step: number;
  kind: string;
  title: string;
  from?: number | null;
  at?: string;
  reads: [string, string[]][];
  effects: Effect[];
  routes: { from: string; node: string; to: string[]; said: string; failure: string | null }[];
  spent?: string;
  gaps: { field: string; message: string }[];
  base?: [string, Cells][] | null;
}

interface Field { name: string; merge: string; owner: string | null; hidden: boolean }
interface Box { shape: string; inner: boolean; lines: string[]; x: number; y: number; width: number; height: number }
interface Picture { boxes: Box[]; lines: { from: number; to: number; line: string; label: string; points: number[][] }[] }
interface Graph { name: string; fields: Field[]; picture: Picture | null }

interface Question {
  thread: string;
  threadName: string;
  id: string;
  digest: string;
  step: number;
  asker: string;
  askedAt: number;
  key: string;
  payload: string;
  pretty: string | null;
  expects: string | null;
  reopened: string | null;
  untrusted: string | null;
  needs: string | null;
  takesEdits: boolean;
  edits: [string, string][];
  pending: boolean;
  tone: string;
  verdict: string;
  facts: string;
  commands: [string, string][];
}

interface Thread {
  thread: string;
  edition: string;
  status: string;
  caller: string | null;
  spent: string;
  questions: Question[];
  graphs: Record<string, Graph>;
  steps: Step[];
  open: OpenStep;
}

interface Card { element: Element; update(asked: Question): void }
interface Evidence { question: Question; caller: string | null; fields: [string, Cells][] }
interface Inbox { me: string; questions: Question[]; hasMore: boolean }
interface Row { id: string; name: string; graph: string | null; status: string; step: number | null; updated: string | null; metadata: string | null }
