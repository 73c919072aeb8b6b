export interface Mutation {
  /** Begins with the safety rule. */
  name: string;
  /** Several where one guard backs up another. Each `find` must occur exactly once in its file. */
  edits: { file: string; find: string; put: string }[];
  /** The unit test file that must fail. Without it, the quick simulation must. `HOST_HISTORIES` narrows that. */
  test?: string;
}

export const HOST_HISTORIES = "simulation of hosts";

export const editOf = (file: string) => (find: string, put: string) => ({ file, find, put });
