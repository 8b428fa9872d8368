// The Unicode properties that the guest knows, as the Node.js of the build has them.

// Each is a name, and then its other names.
const PROPERTIES =
  `L,Letter Lu,Uppercase_Letter Ll,Lowercase_Letter Lt Lm Lo M,Mark Mn,Nonspacing_Mark
  Mc Me N,Number Nd,Decimal_Number Nl No P,Punctuation Pc Pd Ps Pe Pi Pf Po S,Symbol Sm
  Sc,Currency_Symbol Sk So Z,Separator Zs C Cc,Control Cf ASCII Alphabetic Uppercase Lowercase
  White_Space Diacritic Emoji Emoji_Presentation Extended_Pictographic ID_Start ID_Continue
  Script=Latin Script=Greek Script=Cyrillic Script=Arabic Script=Hebrew Script=Devanagari
  Script=Thai Script=Han Script=Hiragana Script=Katakana Script=Hangul`.split(/\s+/);

/** By name, the code points at which a property begins and stops to hold, in base 36. */
export function unicodeRanges() {
  const characters = Array.from({ length: 0x110000 }, (_, point) => String.fromCodePoint(point));
  const table = {};
  for (const names of PROPERTIES.map((each) => each.split(","))) {
    const pattern = new RegExp(`\\p{${names[0]}}`, "u");
    const edges = [];
    characters.forEach((character, point) => {
      const held = edges.length % 2 === 1;
      if (pattern.test(character) !== held) edges.push(point.toString(36));
    });
    for (const name of names) table[name] = edges.join(" ");
  }
  return table;
}
