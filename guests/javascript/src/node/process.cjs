// For the bundled libraries, some of which load before our `process` is whole.

module.exports = require("./process-global.js").process;
