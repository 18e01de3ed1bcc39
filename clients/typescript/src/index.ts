/** The Node client of probserve. */

export { Client } from "./client.js";
export type { CallOptions, ClientOptions, Tls } from "./connection.js";
export { ProbserveError, Status } from "./errors.js";
export type { ErrorMetadata } from "./errors.js";
export type { GetStatsResponse, Model, ModelVersion } from "./gen/probserve/v1/models_pb.js";
export { VersionState } from "./gen/probserve/v1/models_pb.js";
export { TableRows } from "./payloads.js";
export type { Cell, Rows } from "./payloads.js";
export type { ResponsibilitiesOptions, SampleOptions, ScoreOptions } from "./requests.js";
export type { ResponsibilitiesResult, SampleResult, ScoreResult, Token } from "./results.js";
