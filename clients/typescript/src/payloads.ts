/** Whatever a caller holds (arrays, text, objects of columns) as a `Payload`. */

import type { MessageInitShape } from "@bufbuild/protobuf";

import { type ErrorMetadata, invalid } from "./errors.js";
import type { Columns_ColumnSchema, PayloadSchema } from "./gen/probserve/v1/data_pb.js";
import { isList, writeTensor } from "./tensors.js";

/** NaN, null and undefined are a missing cell. */
export type Cell = number | bigint | boolean | null | undefined;

type Named<T> = { readonly [column: string]: T };

/** Text, numbers or token ids in rows; columns by name; an object for each row; or a table's rows. */
export type Rows =
  | string
  | readonly string[]
  | number
  | ArrayLike<Cell>
  | readonly ArrayLike<Cell>[]
  | Named<Cell | ArrayLike<Cell | string>>
  | readonly Named<Cell | string>[]
  | TableRows;

/** Rows of a feature table on the server, to pass in place of `values` or `given`. */
export class TableRows {
  /**
   * @param table `name`, `name:3` or `name:label`.
   * @param choice Row numbers from 0, or values of the table's key column. Without `array`, every
   *   column is taken by name.
   */
  constructor(
    readonly table: string,
    readonly choice: {
      array?: string;
      indices?: ArrayLike<number | bigint>;
      keys?: ArrayLike<string | number | bigint>;
    },
  ) {}
}

type Payload = MessageInitShape<typeof PayloadSchema>;

/** `field` names the argument in an error. */
export function writePayload(field: string, rows: Rows): Payload {
  if (rows instanceof TableRows) return tableRows(field, rows);
  if (isRecord(rows)) return columns(field, Object.entries(rows));
  const items = isList(rows) ? Array.from<unknown>(rows) : [rows];
  if (items.length > 0 && items.every((item) => typeof item === "string")) {
    return { form: { case: "texts", value: { rows: items } } };
  }
  if (items.length > 0 && items.every(isRecord)) {
    const names = [...new Set(items.flatMap(Object.keys))];
    return columns(
      field,
      names.map((name) => [name, items.map((row) => row[name])]),
    );
  }
  if (items.every(isList) && items.some((row) => row.length !== items[0]?.length)) {
    const ids = items.map((cells, row) => ({
      ids: wholeNumbers(`${field}: row ${row}`, cells, { field, row }),
    }));
    return { form: { case: "tokenIds", value: { rows: ids } } };
  }
  return { form: { case: "tensor", value: writeTensor(field, items) } };
}

function isRecord(value: unknown): value is Named<unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function columns(field: string, entries: [string, unknown][]): Payload {
  const written = entries.map(([name, cells]) => column(field, name, cells));
  return { form: { case: "columns", value: { columns: written } } };
}

function column(
  field: string,
  name: string,
  cells: unknown,
): MessageInitShape<typeof Columns_ColumnSchema> {
  const items = isList(cells) ? Array.from(cells) : [cells];
  if (!items.some((cell) => typeof cell === "string")) {
    const value = writeTensor(field, items, `${field} column '${name}'`);
    const flags = items.every((cell) => typeof (cell ?? true) === "boolean" || Number.isNaN(cell));
    return { name, cells: { case: "tensor", value }, flags };
  }
  const rows = items.map((cell) => (Number.isNaN(cell) ? "" : String(cell ?? "")));
  return { name, cells: { case: "labels", value: { rows } } };
}

function tableRows(field: string, { table, choice }: TableRows): Payload {
  const indices = wholeNumbers(`${field}: indices`, choice.indices ?? [], { field });
  const keys = listed(`${field}: keys`, choice.keys ?? [], { field }).map(String);
  return { form: { case: "tableRows", value: { table, array: choice.array, indices, keys } } };
}

function wholeNumbers(what: string, cells: unknown, where: ErrorMetadata): bigint[] {
  return listed(what, cells, where).map((cell) => {
    if (typeof cell === "bigint" || Number.isSafeInteger(cell)) return BigInt(cell as number);
    const expected = "expected whole numbers, as token ids and indices are";
    throw invalid(`${what} holds ${cell}; ${expected}`, where);
  });
}

function listed(what: string, cells: unknown, where: ErrorMetadata): unknown[] {
  if (!isList(cells)) throw invalid(`${what}: got a ${typeof cells}; expected an array`, where);
  return Array.from(cells);
}
