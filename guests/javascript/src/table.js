// What console.table prints.

import { inspect } from "node-inspect-extracted";

// The East Asian scripts and the emoji, which take two columns of a terminal.
const WIDE =
  /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff01-\uff60\u{1f300}-\u{1faff}]/gu;

const isObject = (value) => Object(value) === value;
const widthOf = (text) => [...text].length + (text.match(WIDE)?.length ?? 0);

function cell(value) {
  const isLarge = isObject(value) && !Array.isArray(value) && Object.keys(value).length > 2;
  return inspect(value, { depth: isLarge ? -1 : 0, maxArrayLength: 3, breakLength: Infinity });
}

/** The heading, and then the rows. */
function rowsOf(data, wanted) {
  const numbered = (rows) => rows.map((row, index) => [index, ...row].map(cell));
  if (data instanceof Map) return [["(iteration index)", "Key", "Values"], ...numbered([...data])];
  if (data instanceof Set) {
    return [["(iteration index)", "Values"], ...numbered([...data].map((each) => [each]))];
  }
  const items = Object.values(data);
  const keys = wanted ?? items.filter(isObject).flatMap(Object.keys);
  const columns = Object.keys(Object.fromEntries(keys.map((key) => [key])));
  const hasValues = !wanted && !items.every(isObject);
  const rows = Object.entries(data).map(([index, item]) => [
    index,
    ...columns.map((key) => (isObject(item) && Object.hasOwn(item, key) ? cell(item[key]) : "")),
    ...(hasValues ? [isObject(item) ? "" : cell(item)] : []),
  ]);
  return [["(index)", ...columns, ...(hasValues ? ["Values"] : [])], ...rows];
}

export function drawTable(data, columns) {
  const rows = rowsOf(data, columns);
  const widths = rows[0].map((_, at) =>
    rows.reduce((most, row) => Math.max(most, widthOf(row[at])), 0),
  );
  const rule = (left, middle, right) =>
    left + widths.map((width) => "─".repeat(width + 2)).join(middle) + right;
  const pad = (text, at) => text + " ".repeat(widths[at] - widthOf(text));
  const [heading, ...body] = rows.map((row) => `│ ${row.map(pad).join(" │ ")} │`);
  return [rule(..."┌┬┐"), heading, rule(..."├┼┤"), ...body, rule(..."└┴┘")].join("\n");
}
