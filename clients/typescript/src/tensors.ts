/** Arrays to and from the `Tensor` message. */

import { create } from "@bufbuild/protobuf";

import { invalid } from "./errors.js";
import { DataType, type Tensor, TensorSchema } from "./gen/probserve/v1/data_pb.js";

type Reader = (view: DataView, index: number) => number | boolean;

const READERS: Partial<Record<DataType, [bytes: number, read: Reader]>> = {
  [DataType.FLOAT32]: [4, (view, at) => view.getFloat32(at, true)],
  [DataType.FLOAT64]: [8, (view, at) => view.getFloat64(at, true)],
  [DataType.INT32]: [4, (view, at) => view.getInt32(at, true)],
  [DataType.INT64]: [8, (view, at) => Number(view.getBigInt64(at, true))],
  [DataType.BOOL]: [1, (view, at) => view.getUint8(at) !== 0],
};

export function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && !(value instanceof DataView));
}

/** A cell, a row or rows of one length, as float64. `what` names them in an error's words. */
export function writeTensor(field: string, cells: unknown, what = field): Tensor {
  const outer = isList(cells) ? Array.from(cells) : [cells];
  const rows = outer.length > 0 && outer.every(isList) ? outer : undefined;
  const width = (rows?.[0] ?? outer).length;
  const view = new DataView(new ArrayBuffer(8 * width * (rows?.length ?? 1)));
  (rows ?? [outer]).forEach((row, index) => {
    if (row.length !== width) {
      const message = `${what}: row ${index} has ${row.length} numbers but row 0 has ${width}`;
      throw invalid(message, { field, row: index });
    }
    for (let column = 0; column < width; column++) {
      view.setFloat64(8 * (index * width + column), asNumber(row[column], field, what), true);
    }
  });
  const shape = rows ? [rows.length, width] : [];
  return create(TensorSchema, {
    dtype: DataType.FLOAT64,
    shape,
    data: new Uint8Array(view.buffer),
  });
}

/** A tensor that came as bytes: its cells if it has one axis, and otherwise its rows. */
export function readTensor({ dtype, shape, data }: Tensor): unknown[] {
  const reader = READERS[dtype];
  if (!reader) throw new TypeError(`the server sent a tensor of the unknown type ${dtype}`);
  const [bytes, read] = reader;
  const view = new DataView(data.buffer, data.byteOffset, data.byteLength);
  const cells = Array.from({ length: data.length / bytes }, (_, i) => read(view, i * bytes));
  const [rows, width] = shape;
  if (rows === undefined || width === undefined) return cells;
  return Array.from({ length: rows }, (_, row) => cells.slice(row * width, (row + 1) * width));
}

function asNumber(cell: unknown, field: string, what: string): number {
  if (cell === null || cell === undefined) return NaN;
  if (["number", "bigint", "boolean"].includes(typeof cell)) return Number(cell);
  throw invalid(`${what}: got a cell of type ${typeof cell}; expected numbers in rows`, { field });
}
