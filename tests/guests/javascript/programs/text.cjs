const words = ["zebra", "Zoo", "apple", "Apple", "éclair", "eclair", "b10", "b9", "_x", "a b", "1"];
console.log(words.toSorted((a, b) => a.localeCompare(b)));
console.log(words.toSorted(new Intl.Collator("en", { numeric: true }).compare));
console.log("a".localeCompare("Á", "en", { sensitivity: "base" }), "É".toLowerCase());

console.log((1234567.891).toLocaleString(), 12345n.toLocaleString("en-US"));
console.log((0.256).toLocaleString("en-US", { style: "percent", minimumFractionDigits: 1 }));
console.log(new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format(-1234.5));

const date = new Date("2024-03-05T14:07:09Z");
console.log(date.toLocaleDateString(), date.toLocaleTimeString("en-US").replace(/\s/, " "));
console.log(date.toLocaleDateString("en-US", { weekday: "long", month: "long", day: "numeric" }));
console.log(new Intl.DateTimeFormat("en-US", { timeZone: "Pacific/Auckland" }).format(date));

console.log("Crème brûlée".normalize("NFD").replace(/\p{Diacritic}/gu, ""));
console.log("añb 12, 世界!".match(/[\p{L}\p{N}]+/gu), "aÉ".replace(new RegExp("\\P{Lu}", "u"), "-"));
console.log(/\\p{L}/.test("\\p{L}"), /^\p{Script=Han}+$/u.test("世界"), /a/ instanceof RegExp);
