/** A method's arguments as its request. */

import { randomBytes } from "node:crypto";

import type { MessageInitShape } from "@bufbuild/protobuf";

import type { CallOptions } from "./connection.js";
import { invalid } from "./errors.js";
import type {
  ResponsibilitiesRequestSchema,
  SampleRequestSchema,
  ScoreRequestSchema,
} from "./gen/probserve/v1/inference_pb.js";
import { type Rows, writePayload } from "./payloads.js";
import { writeTensor } from "./tensors.js";

type Flags = ArrayLike<boolean | number>;
type Unseen = "rare" | "missing" | "error";

export interface ScoreOptions extends CallOptions {
  /** Preceding text, partly known rows or observations: one row per value, or one for all. */
  given?: Rows;
  /** Language model: whether to score the closing token. One flag or one per row; default true. */
  end?: boolean | readonly boolean[];
  /** Language model: asks for this many of the likeliest tokens at each place, up to 256. */
  topLogprobs?: number;
  /** Transformer: scores text beyond the context, with a window that moves by so many tokens. */
  stride?: number;
  /** Categorical policy: flags for the allowed actions, for all rows or for each. */
  mask?: Flags | readonly Flags[];
  /** Mixture: what a label that the model has not seen does. The model has a default. */
  unseen?: Unseen;
  /** Mixture: asks for `expected` and `columnTailProb`. */
  explain?: boolean;
}

export interface SampleOptions extends CallOptions {
  /** Preceding text, partly known rows or observations. */
  given?: Rows;
  /** Draws for each row of `given`; default 1. */
  n?: number;
  /** From 0 to 2^64 - 1, as a bigint above 2^53; random by default. */
  seed?: number | bigint;
  /** Divides logits, or multiplies a Gaussian policy's variance; default 1. */
  temperature?: number;
  /** Takes the most likely value. */
  greedy?: boolean;
  /** Language model: the longest draw; default 64. */
  maxTokens?: number;
  /** Language model: draws among the k likeliest tokens. */
  topK?: number;
  /** Language model: draws among the fewest likeliest tokens that hold this much probability. */
  topP?: number;
  /** Language model: asks for this many of the likeliest tokens at each place, up to 256. */
  topLogprobs?: number;
  /** Language model: a draw ends once its text holds this string, or any of these. */
  stop?: string | readonly string[];
  /** Categorical policy: flags for the allowed actions, for all rows or for each. */
  mask?: Flags | readonly Flags[];
  /** The number of the first row, when this call is a piece of a larger one. */
  rowOffset?: number;
  /** The number of the first draw, likewise. */
  drawOffset?: number;
  /** Mixture: what a label that the model has not seen does. The model has a default. */
  unseen?: Unseen;
}

export interface ResponsibilitiesOptions extends CallOptions {
  /** Also fills each row's gaps. */
  impute?: boolean;
  /** Mixture: what a label that the model has not seen does. The model has a default. */
  unseen?: Unseen;
}

export function scoreRequest(
  model: string,
  values: Rows,
  { given, end, mask, topLogprobs, stride, unseen, explain, ...rest }: ScoreOptions,
): MessageInitShape<typeof ScoreRequestSchema> {
  refuseOthers(rest);
  if (Array.isArray(end) && end.length === 0)
    throw invalid("end: expected one flag, or one per row", { field: "end" });
  return {
    ...conditions(model, given, mask),
    values: writePayload("values", values),
    end: [end ?? []].flat().map((one) => flag("end", one)),
    ...{ topLogprobs, stride, unseen, explain: flag("explain", explain) },
  };
}

export function sampleRequest(
  model: string,
  options: SampleOptions,
): MessageInitShape<typeof SampleRequestSchema> {
  const { given, mask, seed, n, temperature, greedy, unseen, ...forText } = options;
  const { maxTokens, topK, topP, topLogprobs, stop, rowOffset, drawOffset, ...rest } = forText;
  refuseOthers(rest);
  return {
    ...conditions(model, given, mask),
    ...{ seed: exactSeed(seed), n, temperature, greedy: flag("greedy", greedy), unseen },
    ...{ maxTokens, topK, topP, topLogprobs, stop: stops(stop), rowOffset, drawOffset },
  };
}

export function responsibilitiesRequest(
  model: string,
  values: Rows,
  { impute, unseen, ...rest }: ResponsibilitiesOptions,
): MessageInitShape<typeof ResponsibilitiesRequestSchema> {
  refuseOthers(rest);
  const rows = writePayload("values", values);
  return { model, rawResults: true, values: rows, impute: flag("impute", impute), unseen };
}

function conditions(model: string, given: Rows | undefined, mask: unknown) {
  return {
    model,
    rawResults: true,
    given: given === undefined ? undefined : writePayload("given", given),
    mask: mask === undefined ? undefined : writeTensor("mask", mask),
  };
}

/** The encoder would take any text for true. */
function flag(name: string, value: unknown = false): boolean {
  if (typeof value !== "boolean")
    throw invalid(`${name}: got ${value}; expected true or false`, { field: name });
  return value;
}

/** The encoder would make text of anything. */
function stops(value: unknown): string[] {
  const found = [value ?? []].flat();
  if (found.every((stop) => typeof stop === "string")) return found;
  throw invalid("stop: expected a string, or an array of strings", { field: "stop" });
}

/** A missing seed is chosen here, so that a retry draws the same values. */
function exactSeed(seed: number | bigint | undefined): bigint {
  if (seed === undefined) return randomBytes(8).readBigUInt64LE() >> 11n;
  if (typeof seed === "bigint" || Number.isSafeInteger(seed)) return BigInt(seed);
  const expected = "expected a whole number, as a bigint from 2^53 up";
  throw invalid(`seed: got ${seed}; ${expected}`, { field: "seed" });
}

/** Plain JavaScript has no compiler to catch a misspelt option. */
function refuseOthers({ timeoutMs, signal, traceparent, ...rest }: CallOptions): void {
  const [name] = Object.keys(rest);
  if (name !== undefined) throw new TypeError(`there is no option '${name}'`);
}
