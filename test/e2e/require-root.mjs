// Runs before any tool is installed, on whatever Node.js the machine has.
const lacking = process.platform !== "linux" ? "this is not Linux" : process.getuid() !== 0 && "you are not root";
if (lacking) {
  console.error(`npm run e2e needs Linux and root, and ${lacking}; npm test needs neither.`);
  process.exit(1);
}
