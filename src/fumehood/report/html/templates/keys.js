// Makes each matrix one tab stop, with arrow keys inside it. The page works without this.
for (const table of document.querySelectorAll("table.matrix")) {
  const rows = [...table.rows]
    .map((row) => [...row.querySelectorAll("button.cell")])
    .filter((cells) => cells.length);
  let current = rows[0]?.[0];
  rows.forEach((cells, row) =>
    cells.forEach((cell, column) => {
      cell.tabIndex = cell === current ? 0 : -1;
      cell.addEventListener("focus", () => {
        current.tabIndex = -1;
        (current = cell).tabIndex = 0;
      });
      cell.addEventListener("keydown", (event) => {
        const target = {
          ArrowLeft: cells[column - 1],
          ArrowRight: cells[column + 1],
          ArrowUp: rows[row - 1]?.[column],
          ArrowDown: rows[row + 1]?.[column],
          Home: cells[0],
          End: cells.at(-1),
        }[event.key];
        if (target && !event.altKey) {
          event.preventDefault();
          target.focus();
        }
      });
    }),
  );
}
