"""One finder for each way of writing a pin. `registry` lists them."""
