/** Makes the Python client's calls that come on standard input, and prints the results likewise. */

import { json } from "node:stream/consumers";

import { Client, TableRows } from "probserve-client";

type Call = ["score" | "sample" | "responsibilities", string, Record<string, any>];

const camel = (name: string) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const snake = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

async function ask(client: Client, [method, model, given]: Call) {
  const { values, ...options } = Object.fromEntries(
    Object.entries(given).map(([name, value]) => [
      camel(name),
      value.table ? new TableRows(value.table, value) : value,
    ]),
  );
  const result = await (method === "sample"
    ? client.sample(model, options)
    : client[method](model, values, options));
  return Object.fromEntries(Object.entries(result).map(([name, value]) => [snake(name), value]));
}

const client = new Client(process.argv[2], { timeoutMs: 60_000 });
const answers: Record<string, object> = {};
for (const [name, call] of Object.entries((await json(process.stdin)) as Record<string, Call>)) {
  answers[name] = await ask(client, call);
}
client.close();
console.log(JSON.stringify(answers));
