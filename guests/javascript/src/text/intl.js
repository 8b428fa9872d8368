// `Intl` and the locale methods, in American English. The engine has no Intl, and its own methods
// would quietly print 1234.5 for 1,234.5. Loading takes a while, so it waits for the first use.

import { Collator } from "./collator.js";

const DATE_METHODS = ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"];
const Intl = { Collator };

function once(load) {
  let done = false;
  return () => {
    if (done) return;
    done = true;
    load();
  };
}

const loadNumbers = once(() => {
  require("@formatjs/intl-getcanonicallocales/polyfill-force.js");
  require("@formatjs/intl-locale/polyfill-force.js");
  require("@formatjs/intl-pluralrules/polyfill-force.js");
  require("@formatjs/intl-pluralrules/locale-data/en.js");
  require("@formatjs/intl-numberformat/polyfill-force.js");
  require("@formatjs/intl-numberformat/locale-data/en.js");
  // The library's own makes a new format for each number.
  const plain = new Intl.NumberFormat("en");
  function toLocaleString(locales, options) {
    return (options ? new Intl.NumberFormat(locales, options) : plain).format(this.valueOf());
  }
  for (const { prototype } of [Number, BigInt]) define(prototype, "toLocaleString", toLocaleString);
});

const loadDates = once(() => {
  loadNumbers();
  require("@formatjs/intl-datetimeformat/polyfill-force.js");
  require("@formatjs/intl-datetimeformat/locale-data/en.js");
  const construct = (type, parameters) => new type(...withZones(parameters));
  const apply = (type, _, parameters) => construct(type, parameters);
  define(Intl, "DateTimeFormat", new Proxy(Intl.DateTimeFormat, { apply, construct }));
  for (const name of DATE_METHODS) {
    const method = Date.prototype[name];
    define(Date.prototype, name, function (...parameters) {
      // Unicode has a narrow space before AM and PM, where Node prints a plain one.
      return method.apply(this, withZones(parameters)).replaceAll("\u202f", " ");
    });
  }
});

const loadZones = once(() => require("@formatjs/intl-datetimeformat/add-golden-tz.js"));

function withZones(parameters) {
  if ((parameters[1]?.timeZone ?? "UTC") !== "UTC") loadZones();
  return parameters;
}

function define(target, name, value) {
  Object.defineProperty(target, name, { value, writable: true, configurable: true });
}

function lazyProperty(name, load) {
  Object.defineProperty(Intl, name, {
    configurable: true,
    get() {
      define(Intl, name, undefined);
      load();
      return Intl[name];
    },
    set: (value) => define(Intl, name, value),
  });
}

function lazyMethod({ prototype }, name, load) {
  define(prototype, name, function (...parameters) {
    load();
    return prototype[name].apply(this, parameters);
  });
}

for (const name of ["getCanonicalLocales", "Locale", "NumberFormat", "PluralRules"]) {
  lazyProperty(name, loadNumbers);
}
lazyProperty("DateTimeFormat", loadDates);
for (const type of [Number, BigInt]) lazyMethod(type, "toLocaleString", loadNumbers);
for (const name of DATE_METHODS) lazyMethod(Date, name, loadDates);

const plainOrder = new Collator();
define(String.prototype, "localeCompare", function (other, locales, options) {
  return (options ? new Collator(locales, options) : plainOrder).compare(this, other);
});
define(globalThis, "Intl", Intl);
