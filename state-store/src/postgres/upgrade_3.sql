UPDATE @.state_format SET version = 3;
