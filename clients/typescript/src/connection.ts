/** A gRPC channel, and calls over it in terms of the generated descriptors. */

import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

import { cancelled, fromRpc, invalid } from "./errors.js";

/** PEM texts. `cert` and `key` identify the client to a server that asks. */
export interface Tls {
  ca?: string | Uint8Array;
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
  /** The name on the server's certificate, where it differs from the address. */
  serverName?: string;
}

export interface ClientOptions {
  /** A bearer token, sent with every call. */
  token?: string;
  /** True to trust the usual authorities, or the certificates to use. */
  tls?: boolean | Tls;
  /** How long a call may take, retries included, unless it says otherwise. */
  timeoutMs?: number;
  /** The largest answer; default 64 MiB. Raise it together with the server's flag. */
  maxMessageBytes?: number;
}

export interface CallOptions {
  /** How long the call may take. The server is told, and drops the call then. */
  timeoutMs?: number;
  /** Cancels the call, on the server too. */
  signal?: AbortSignal;
  /** A W3C trace context, for the server's span to join. */
  traceparent?: string;
}

type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };

// A replica that is shutting down answers UNAVAILABLE, and the next try goes to another.
const SERVICE_CONFIG = JSON.stringify({
  loadBalancingConfig: [{ round_robin: {} }],
  methodConfig: [
    {
      name: [{}],
      retryPolicy: {
        maxAttempts: 5,
        initialBackoff: "0.05s",
        maxBackoff: "2s",
        backoffMultiplier: 3,
        retryableStatusCodes: ["UNAVAILABLE"],
      },
    },
  ],
});

export class Connection {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #timeoutMs: number | undefined;
  readonly #running = new Set<grpc.Call>();
  #closed = false;

  constructor(address: string, { token, tls, timeoutMs, maxMessageBytes }: ClientOptions) {
    // A token that was read from a file ends in a newline.
    if (token?.trim())
      this.#metadata.set("authorization", printable("token", `Bearer ${token.trim()}`));
    this.#timeoutMs = timeoutMs;
    const serverName = typeof tls === "object" ? tls.serverName : undefined;
    this.#client = new grpc.Client(address, credentials(tls), {
      "grpc.service_config": SERVICE_CONFIG,
      "grpc.service_config_disable_resolution": 1,
      "grpc.max_receive_message_length": maxMessageBytes ?? 64 << 20,
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.dns_min_time_between_resolutions_ms": 1000,
      ...(serverName && { "grpc.ssl_target_name_override": serverName }),
    });
  }

  unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): Promise<MessageShape<O>> {
    return new Promise((resolve, reject) => {
      const call = this.#client.makeUnaryRequest(
        ...this.#arguments(method, request, options),
        (error, response) => (response ? resolve(response) : reject(fromRpc(error))),
      );
      this.#watch(call, options.signal);
    });
  }

  /** Leaving the loop early cancels the call. */
  async *stream<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options: CallOptions,
  ): AsyncGenerator<MessageShape<O>, void> {
    const call = this.#client.makeServerStreamRequest(...this.#arguments(method, request, options));
    // Cancelling raises an error, which would end the process if the loop's listener were the last.
    call.on("error", () => {});
    this.#watch(call, options.signal);
    try {
      yield* call;
    } catch (error) {
      throw fromRpc(error);
    } finally {
      call.cancel();
    }
  }

  close(): void {
    this.#closed = true;
    for (const call of this.#running) call.cancel();
    this.#client.close();
  }

  #arguments<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    { timeoutMs = this.#timeoutMs, signal, traceparent }: CallOptions,
  ) {
    if (this.#closed) throw cancelled("the client is closed");
    if (signal?.aborted) throw cancelled("the call was aborted");
    if (Number.isNaN(timeoutMs))
      throw invalid("timeoutMs: got NaN; expected milliseconds", { field: "timeoutMs" });
    const metadata = this.#metadata.clone();
    if (traceparent) metadata.set("traceparent", printable("traceparent", traceparent));
    return [
      `/${method.parent.typeName}/${method.name}`,
      (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength),
      (bytes: Buffer) => fromBinary<O>(method.output, bytes),
      encoded<I>(method.input, request),
      metadata,
      { deadline: Date.now() + (timeoutMs ?? Infinity) },
    ] as const;
  }

  #watch(call: grpc.Call, signal: AbortSignal | undefined): void {
    const cancel = () => call.cancel();
    this.#running.add(call);
    signal?.addEventListener("abort", cancel);
    (call as NodeJS.EventEmitter).once("status", () => {
      this.#running.delete(call);
      signal?.removeEventListener("abort", cancel);
    });
  }
}

function credentials(tls: boolean | Tls | undefined): grpc.ChannelCredentials {
  if (!tls) return grpc.credentials.createInsecure();
  const { ca, key, cert }: Tls = tls === true ? {} : tls;
  if (!cert !== !key)
    throw invalid("tls: a client's certificate and its key go together", { field: "tls" });
  return grpc.credentials.createSsl(
    ...[ca, key, cert].map((pem) => (pem ? Buffer.from(pem) : null)),
  );
}

/** gRPC's own check would quote the text, which may be a secret. */
function printable(name: string, text: string): string {
  if (!/^[ -~]*$/.test(text)) throw invalid(`${name}: expected printable ASCII`, { field: name });
  return text;
}

/** Encoded here, since gRPC would report a number that is out of range as an internal error. */
function encoded<I extends DescMessage>(schema: I, request: MessageInitShape<I>): Uint8Array {
  try {
    return toBinary(schema, create(schema, request));
  } catch (error) {
    throw invalid(error instanceof Error ? error.message : String(error));
  }
}
