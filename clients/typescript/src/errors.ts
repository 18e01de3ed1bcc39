/** The one error that calls throw. */

import { status as Status } from "@grpc/grpc-js";

export { Status };

/** A failed call. `code` is its gRPC status, and `details` names the cause. */
export class ProbserveError extends Error {
  override name = "ProbserveError";

  constructor(
    readonly code: Status,
    readonly details: string,
  ) {
    super(`${Status[code]}: ${details}`);
  }
}

export function invalid(details: string): ProbserveError {
  return new ProbserveError(Status.INVALID_ARGUMENT, details);
}
