/** The client. */

import { type CallOptions, type ClientOptions, Connection } from "./connection.js";
import { InferenceService } from "./gen/probserve/v1/inference_pb.js";
import type { GetStatsResponse, Model } from "./gen/probserve/v1/models_pb.js";
import type { Rows } from "./payloads.js";
import * as requests from "./requests.js";
import * as results from "./results.js";

const RPCS = InferenceService.method;

/**
 * Calls a probserve server. A model is named as `name`, `name:3` or `name:label`, and a failed call
 * throws `ProbserveError`.
 */
export class Client {
  readonly #connection: Connection;

  /** Connects on the first call. Calls are spread over all the addresses of `address`. */
  constructor(address = "localhost:50051", options: ClientOptions = {}) {
    this.#connection = new Connection(address, options);
  }

  /** log p(values | given). */
  async score(
    model: string,
    values: Rows,
    options: requests.ScoreOptions = {},
  ): Promise<results.ScoreResult> {
    const request = requests.scoreRequest(model, values, options);
    const response = await this.#connection.unary(RPCS.score, request, options);
    return results.readResult<results.ScoreResult>(response);
  }

  /** Draws `n` values for each row of `given`. */
  async sample(model: string, options: requests.SampleOptions = {}): Promise<results.SampleResult> {
    const request = requests.sampleRequest(model, options);
    const response = await this.#connection.unary(RPCS.sample, request, options);
    return results.readResult<results.SampleResult>(response);
  }

  /** p(component | row) under a mixture. */
  async responsibilities(
    model: string,
    values: Rows,
    options: requests.ResponsibilitiesOptions = {},
  ): Promise<results.ResponsibilitiesResult> {
    const request = requests.responsibilitiesRequest(model, values, options);
    const response = await this.#connection.unary(RPCS.responsibilities, request, options);
    return results.readFields(response) as results.ResponsibilitiesResult;
  }

  /** Yields the tokens of `sample` as they are made. Leaving the loop early cancels the call. */
  async *streamSample(
    model: string,
    options: requests.SampleOptions = {},
  ): AsyncGenerator<results.Token, void> {
    const request = { sample: requests.sampleRequest(model, options) };
    for await (const response of this.#connection.stream(RPCS.streamSample, request, options)) {
      yield* results.readTokens(response);
    }
  }

  /** Every model and feature table, by name. */
  async models(options: CallOptions = {}): Promise<Model[]> {
    return (await this.#connection.unary(RPCS.listModels, {}, options)).models;
  }

  /** One model; `name:3` or `name:label` keeps that version alone. */
  async model(model: string, options: CallOptions = {}): Promise<Model> {
    return (await this.#connection.unary(RPCS.getModel, { model }, options)).model!;
  }

  /** The request counts of the replica that answers. */
  stats(options: CallOptions = {}): Promise<GetStatsResponse> {
    return this.#connection.unary(RPCS.getStats, {}, options);
  }

  /** Disconnects. Unanswered calls fail with CANCELLED. */
  close(): void {
    this.#connection.close();
  }
}
