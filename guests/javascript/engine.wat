;; Amendments to StarlingMonkey, which componentize-js publishes only as a binary.
;;
;; The engine knows things that it has no way to tell a script. Each function here replaces the
;; one whose index it is exported as. None of this is a wall: it all runs inside WebAssembly.
;;
;; The indices and addresses hold for one build, whose hash guests/builder/engine.py checks. To
;; find them in another, disassemble it with wasm2wat and follow the strings that are quoted below.
;; A native function's index is in the table slot that follows its name's address in the data.
;;
;; A native function gets its arguments as 64-bit values from `$values + 16`, and leaves its result
;; at `$values`. A value's high half is its type, and its low half is an integer or an address.
(module
  ;; In place of setInterval: unhandledRejections(). The engine keeps a Set of the promises that
  ;; were rejected with no handler. ("Adding an unhandled rejected promise")
  (func (export "5588") (param $context i32) (param $count i32) (param $values i32) (result i32)
    (i32.store offset=0 (local.get $values) (i32.load (i32.const 2391292)))
    (i32.store offset=4 (local.get $values) (i32.const 0xffffff8c))
    (i32.const 1))

  ;; In place of clearInterval: promiseSlot(object, index). Slot 0 has the state, and slot 1 the
  ;; result. It gives undefined for an object that is not of the class named "Promise".
  (func (export "5590") (param $context i32) (param $count i32) (param $values i32) (result i32)
    (local $object i32)
    (local.set $object (i32.load offset=16 (local.get $values)))
    (i64.store (local.get $values)
      (if (result i64)
        (i32.eq (i32.load (i32.load (i32.load (local.get $object)))) (i32.const 2215544))
        (then
          (i64.load offset=16
            (i32.add
              (local.get $object)
              (i32.mul (i32.load offset=24 (local.get $values)) (i32.const 8)))))
        (else (i64.const 0xffffff8300000000))))
    (i32.const 1))

  ;; In place of clearTimeout: freeBuffers(keep). Whatever a script passes to the host is copied
  ;; into a buffer, and listed to be freed when the whole run ends. So all that a program printed
  ;; or wrote would count against its memory. This frees all but the first `keep` of them, and
  ;; returns how many are left. (The list is the one that the export post_call empties.)
  (func (export "5591") (param $context i32) (param $count i32) (param $values i32) (result i32)
    (local $listed i32)
    (loop $next
      (local.set $listed
        (i32.div_u
          (i32.sub (i32.load (i32.const 2384844)) (i32.load (i32.const 2384840)))
          (i32.const 4)))
      (if (i32.gt_u (local.get $listed) (i32.load offset=16 (local.get $values)))
        (then
          (i32.store (i32.const 2384844) (i32.sub (i32.load (i32.const 2384844)) (i32.const 4)))
          (call 4775 (i32.load (i32.load (i32.const 2384844))))
          (br $next))))
    (i32.store offset=0 (local.get $values) (local.get $listed))
    (i32.store offset=4 (local.get $values) (i32.const 0xffffff81))
    (i32.const 1))

  ;; In place of fetch: hasTasks(). Whether the engine's own event loop has work, such as reading
  ;; a Blob. (The queue is the one that setTimeout appends to.)
  (func (export "5711") (param $context i32) (param $count i32) (param $values i32) (result i32)
    (i32.store offset=0 (local.get $values)
      (i32.ne (i32.load (i32.const 2391344)) (i32.load (i32.const 2391348))))
    (i32.store offset=4 (local.get $values) (i32.const 0xffffff82))
    (i32.const 1))

  ;; Where the engine cannot carry on after a refused allocation, it gives up as it would for any
  ;; fault. These three divide by zero instead, which sandbox/wasm/serve.py reports as the memory
  ;; limit. The first is for just that case. ("[unhandlable oom]")
  (func (export "7498") (param $reason i32)
    (drop (i32.div_u (i32.const 1) (i32.const 0))))

  ;; abort and exit, which look whether errno is ENOMEM. ("Redirecting call to abort()")
  (func (export "12597")
    (drop (i32.div_u (i32.const 1) (i32.ne (i32.load (i32.const 2391224)) (i32.const 48))))
    (unreachable))
  (func (export "5081") (param $status i32)
    (call 12597)))
