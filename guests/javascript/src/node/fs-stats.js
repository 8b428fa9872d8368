const MODES = { directory: 0o040755, "regular-file": 0o100644, "symbolic-link": 0o120777 };

class Typed {
  #type;

  constructor(type) {
    this.#type = type;
  }

  isFile() {
    return this.#type === "regular-file";
  }

  isDirectory() {
    return this.#type === "directory";
  }

  isSymbolicLink() {
    return this.#type === "symbolic-link";
  }
}

export class Dirent extends Typed {
  constructor(type, name, parentPath) {
    super(type);
    Object.assign(this, { name, parentPath, path: parentPath });
  }
}

const milliseconds = (time) => (time ? Number(time.seconds) * 1000 + time.nanoseconds / 1e6 : 0);

/** WASI has no owners or permissions, so `mode` tells only the type. */
export class Stats extends Typed {
  constructor(stat) {
    super(stat.type);
    this.mode = MODES[stat.type] ?? 0;
    this.nlink = Number(stat.linkCount);
    this.size = Number(stat.size);
    const times = {
      atime: stat.dataAccessTimestamp,
      mtime: stat.dataModificationTimestamp,
      ctime: stat.statusChangeTimestamp,
      birthtime: stat.statusChangeTimestamp,
    };
    for (const [name, time] of Object.entries(times)) {
      this[`${name}Ms`] = milliseconds(time);
      this[name] = new Date(milliseconds(time));
    }
  }
}
