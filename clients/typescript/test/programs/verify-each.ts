/** Read lines of `{"proof", "options"}`, and print each one's report on a line. */

import { createInterface } from "node:readline";
import { verifyProof } from "../../src/verify/index.js";

for await (const line of createInterface({ input: process.stdin })) {
  const { proof, options } = JSON.parse(line);
  console.log(JSON.stringify(verifyProof(proof, options)));
}
