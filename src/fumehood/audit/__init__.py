"""What a running sandbox really is: its runtime, build, second wall and exposure."""
