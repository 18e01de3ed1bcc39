/** What calls return: one entry per row. A result that the model's kind lacks is absent. */

import { isMessage } from "@bufbuild/protobuf";

import { PayloadSchema, TensorSchema, TextsSchema } from "./gen/probserve/v1/data_pb.js";
import type { StreamSampleResponse } from "./gen/probserve/v1/inference_pb.js";
import { readTensor } from "./tensors.js";

interface Result {
  /** The version of the model that answered. */
  version: number;
  /** log p(values | given). */
  logProb: number[];
  /** If `values` named a feature table: the version that was read, as `name:3`. */
  valuesTable?: string;
  /** The same for `given`. */
  givenTable?: string;
}

interface RowFacts extends Result {
  /** Language model: each row's scored tokens, with the closing one (`<S>`, or the EOS). */
  tokenIds?: number[][];
  /** Language model: the log-probability of each scored token. */
  tokenLogProbs?: number[][];
  /**
   * Language model: whether each scored token stands for a word that the vocabulary lacks. Mixture
   * with categories, unless `unseen` is "error": whether each cell holds a new label.
   */
  unknown?: boolean[][];
  /** Language model: exp(-logProb / tokens); NaN for no tokens. */
  perplexity?: number[];
  /** Language model: the share of the row's words that are unknown; NaN for no words. */
  unknownShare?: number[];
  /** Language model: `perplexity` without the unknown tokens; NaN if no word was known. */
  knownPerplexity?: number[];
  /** Language model: -logProb in bits, over the text's UTF-8 bytes; NaN for no bytes. */
  bitsPerByte?: number[];
  /** Language model: whether every token was the model's likeliest. */
  isGreedy?: boolean[];
  /** Language model: the text of each token in `tokenIds`. */
  tokens?: string[][];
  /** With `topLogprobs`: the likeliest tokens at each place, in order, as [row][token][k]. */
  topTokenIds?: number[][][];
  /** Their log-probabilities under the model. */
  topLogProbs?: number[][][];
  /** Their texts. */
  topTokens?: string[][][];
  /** Mixture: the likeliest component (-1 if the row is impossible), or the one drawn from. */
  component?: number[];
  /** Policy: the entropy of the action distribution. */
  entropy?: number[];
  /** Policy with a critic: the value of the observation. */
  stateValue?: number[];
}

export interface ScoreResult extends RowFacts {
  /** Mixture: the share of ordinary rows with these gaps and given cells that are less likely. */
  tailProb?: number[];
  /** With `explain`: what each cell would be imputed as, from the row's other cells. */
  expected?: number[][];
  /** With `explain`: how likely a cell at least as extreme is, given the others. NaN for a gap. */
  columnTailProb?: number[][];
}

/** There are `n` adjacent entries for each row of `given`. */
export interface SampleResult extends RowFacts {
  /** The draws: texts, categorical actions, or rows of numbers. */
  values: string[] | number[] | number[][];
  /** Their log-probability under the distribution really drawn from; 0 when greedy. */
  samplingLogProb: number[];
  /** The seed that replays the call. It is a bigint only from 2^53 up. */
  seed: number | bigint;
  /** Language model: whether the draw ended with the closing token. */
  finished?: boolean[];
  /** Language model: whether it ended at a `stop` string, which `values` then leaves out. */
  stopped?: boolean[];
  /** Language model: the tokens of the draw's prompt. */
  givenTokens?: number[];
  /** Policy: `values` within the action bounds. */
  actions?: number[] | number[][];
}

export interface ResponsibilitiesResult extends Result {
  /** p(component | row). */
  responsibilities: number[][];
  /** The likeliest component; -1 if the row is impossible. */
  component: number[];
  /** With `impute`: the rows with their gaps filled. */
  imputed?: number[][];
  /** Whether each cell holds a new label, as for `score`. */
  unknown?: boolean[][];
}

/** One token from `streamSample`. The closing one comes too, with `finished` set. */
export interface Token {
  /** The draw that it belongs to: its index in the results of `sample`. */
  row: number;
  tokenId: number;
  /** What it adds to the text; perhaps nothing yet. An LSTM's words are joined by spaces. */
  text: string;
  logProb: number;
  samplingLogProb: number;
  finished: boolean;
  /** Whether it completed a `stop` string, and so is the draw's last. */
  stopped: boolean;
  /** With `topLogprobs`: the likeliest tokens at its place, in order. */
  topTokenIds?: number[];
  topLogProbs?: number[];
  topTokens?: string[];
  version: number;
  seed: number | bigint;
  givenTable?: string;
}

export function readTokens({ tokens, ...shared }: StreamSampleResponse): Token[] {
  const common = readFields(shared);
  return tokens.map((token) => ({ ...common, ...readFields(token), text: token.text }) as Token);
}

/** The results of Score or Sample. A row's `topTokens` travel as one list, and are nested here. */
export function readResult<T extends RowFacts>(response: object): T {
  const result = readFields(response) as T;
  const flat = result.topTokens as string[][] | undefined;
  if (flat === undefined) return result;
  const topTokens = result.topTokenIds!.map((places, row) =>
    places.map(({ length: k }, place) => flat[row]!.slice(place * k, (place + 1) * k)),
  );
  return { ...result, topTokens };
}

/** A response's fields that are set. They have the names of the result's. */
export function readFields(message: object): object {
  const present = Object.entries(message).filter(
    ([name, value]) => !name.startsWith("$") && value !== undefined && value.length !== 0,
  );
  return Object.fromEntries(present.map(([name, value]) => [name, readField(value)]));
}

function readField(value: unknown): unknown {
  if (typeof value === "bigint") return value <= Number.MAX_SAFE_INTEGER ? Number(value) : value;
  if (Array.isArray(value)) return value.map(readField);
  if (isMessage(value, TensorSchema)) return readTensor(value);
  if (isMessage(value, TextsSchema)) return value.rows;
  return isMessage(value, PayloadSchema) ? readField(value.form.value) : value;
}
