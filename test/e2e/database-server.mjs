// Runs in the StatefulSet's pod: SQLite with full sync, behind HTTP. A commit is answered only once it is on the disk.
import { closeSync, fsyncSync, openSync, statSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { DatabaseSync } from "node:sqlite";

const db = new DatabaseSync("/data/ledger.db");
db.exec(`
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  CREATE TABLE IF NOT EXISTS commits (id INTEGER PRIMARY KEY, payload TEXT);
  CREATE INDEX IF NOT EXISTS by_payload ON commits (payload);
`);
const insert = db.prepare("INSERT INTO commits VALUES (?, hex(randomblob(100)))");
const column = (query) => db.prepare(query).all().flatMap(Object.values);

const calls = {
  commit: (id) => insert.run(Number(id)).changes,
  contents: () => ({ ids: column("SELECT id FROM commits"), integrity: column("PRAGMA integrity_check") }),
  // The file's name reaches the disk, and its bytes are left in the page cache.
  writeUnsynced(name) {
    const file = openSync(`/data/${name}`, "wx");
    fsyncSync(file);
    const written = writeSync(file, Buffer.alloc(1 << 20, 1));
    closeSync(file);
    return written;
  },
  sizeOf: (name) => statSync(`/data/${name}`).size,
};

createServer((request, reply) => {
  const [, name, argument] = request.url.split("/");
  reply.end(JSON.stringify(calls[name](argument)));
}).listen(8080);
process.on("SIGTERM", () => process.exit());
