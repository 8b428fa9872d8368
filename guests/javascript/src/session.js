// The variables that last from one program to the next. Each is a local of the program that
// declared it, which later ones reach through `with (variables)`.

export const variables = Object.create(null);

// The names that the current program has taken, each with what it stood for before.
const displaced = new Map();

export const isEmpty = () => Object.keys(variables).length === 0;

/** Whether there is such a variable, and it can take a new value. */
export function has(name) {
  if (!(name in variables)) return false;
  try {
    variables[name] = variables[name];
    return true;
  } catch {
    return false;
  }
}

export function assign(name, value) {
  if (!has(name)) delete variables[name];
  variables[name] = value;
}

export function share(name, get, set) {
  displaced.set(name, Object.getOwnPropertyDescriptor(variables, name));
  Object.defineProperty(variables, name, { get, set, configurable: true, enumerable: true });
}

/** Forgets the declarations that a failed program never reached. */
export function tidy() {
  for (const [name, before] of displaced) {
    try {
      variables[name];
    } catch {
      delete variables[name];
      if (before) Object.defineProperty(variables, name, before);
    }
  }
  displaced.clear();
}
