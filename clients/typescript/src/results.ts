/** What calls return: one entry per row. A result that the model's kind lacks is absent. */

import { isMessage } from "@bufbuild/protobuf";

import { PayloadSchema, TensorSchema } from "./gen/probserve/v1/data_pb.js";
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
  /** Language model: each row's scored tokens, a closing `<S>` included. */
  tokenIds?: number[][];
  /** Language model: the log-probability of each scored token. */
  tokenLogProbs?: number[][];
  /** Language model: whether each scored token is `<UNK>`. */
  unknown?: boolean[][];
  /** Language model: exp(-logProb / tokens); NaN for no tokens. */
  perplexity?: number[];
  /** Mixture: the likeliest component (-1 if the row is impossible), or the one drawn from. */
  component?: number[];
  /** Policy: the entropy of the action distribution. */
  entropy?: number[];
  /** Policy with a critic: the value of the observation. */
  stateValue?: number[];
}

export interface ScoreResult extends RowFacts {
  /** Mixture: the share of its own draws that score lower; NaN with a gap or a given cell. */
  tailProb?: number[];
}

/** There are `n` adjacent entries for each row of `given`. */
export interface SampleResult extends RowFacts {
  /** The draws: texts, categorical actions, or rows of numbers. */
  values: string[] | number[] | number[][];
  /** Their log-probability under the distribution really drawn from; 0 when greedy. */
  samplingLogProb: number[];
  /** The seed that replays the call. It is a bigint only from 2^53 up. */
  seed: number | bigint;
  /** Language model: whether the draw ended with `<S>`. */
  finished?: boolean[];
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
}

/** One token from `streamSample`. The closing `<S>` comes too, with `finished` set. */
export interface Token {
  /** The draw that it belongs to: its index in the results of `sample`. */
  row: number;
  tokenId: number;
  text: string;
  logProb: number;
  samplingLogProb: number;
  finished: boolean;
  version: number;
  seed: number | bigint;
  givenTable?: string;
}

export function readTokens({ tokens, ...shared }: StreamSampleResponse): Token[] {
  const common = readFields(shared);
  return tokens.map(({ $typeName, $unknown, ...token }) => ({ ...common, ...token }) as Token);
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
  if (!isMessage(value, PayloadSchema)) return value;
  return value.form.case === "texts" ? value.form.value.rows : readField(value.form.value);
}
