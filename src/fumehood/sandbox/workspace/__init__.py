"""A project folder that the guest works in. All of this runs on the supervisor's side.

`rules` says what the host would later run or trust there, from `names`, `git` and a `scan`. A
`live` workspace is the host's own folder, with those paths covered. A `review` is a copy, from
which only `apply` takes anything back. `interface` is what a session needs of either.
"""
