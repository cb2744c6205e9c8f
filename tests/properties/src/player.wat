;; A guest that makes the calls of a script, which is its one argument, in hex. See script.rs.
(module
  (import "wisk_v1" "call" (func $call (param i32 i32 i32 i32) (result i64)))
  (import "wisk_v1" "reply" (func $reply (param i32 i32)))
  (import "wisk_v1" "read" (func $read (param i32 i32 i32) (result i64)))
  (import "wisk_v1" "write" (func $write (param i32 i32 i32 i32) (result i64)))
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
  (; file imports ;)
  (memory 5)
  (; file calls ;)

  (func $digit (param $at i32) (result i32)
    (i32.add
      (i32.and (i32.load8_u (local.get $at)) (i32.const 15))
      (i32.mul (i32.shr_u (i32.load8_u (local.get $at)) (i32.const 6)) (i32.const 9))))

  (func (export "_start") (local $from i32) (local $to i32)
    (drop (call $args_get (i32.const 0x20000) (i32.const 0x20008)))
    (local.set $from (i32.load (i32.const 0x20004)))
    (loop $decode
      (i32.store8 (local.get $to)
        (i32.or
          (i32.shl (call $digit (local.get $from)) (i32.const 4))
          (call $digit (i32.add (local.get $from) (i32.const 1)))))
      (local.set $to (i32.add (local.get $to) (i32.const 1)))
      (br_if $decode (i32.load8_u (local.tee $from (i32.add (local.get $from) (i32.const 2))))))
    (call $play (i32.load (i32.const 0))))

  (func (export "wisk_task") (param i32 i32)
    (call $play (i32.load (i32.const 4))))

  (func $play (param $step i32)
    (local $a i32) (local $b i32) (local $c i32) (local $d i32) (local $status i64)
    (loop $next
      (local.set $a (i32.load offset=4 (local.get $step)))
      (local.set $b (i32.load offset=8 (local.get $step)))
      (local.set $c (i32.load offset=12 (local.get $step)))
      (local.set $d (i32.load offset=16 (local.get $step)))
      (i32.load (local.get $step))
      (local.set $step (i32.add (local.get $step) (i32.const 20)))
      block $end (param i32) block $file (param i32) block $grow (param i32) block $clock (param i32)
      block $random (param i32) block $poll (param i32) block $print (param i32)
      block $args (param i32) block $write (param i32) block $read (param i32)
      block $reply (param i32) block $call (param i32)
        br_table $end $call $reply $read $write $args $print $poll $random $clock $grow $file $end
      end $call
        (local.set $status (call $call (local.get $a) (local.get $b) (local.get $c) (local.get $d)))
        br $next
      end $reply
        ;; The length that the host announced, plus $b.
        (call $reply (local.get $a)
          (i32.add (local.get $b) (i32.trunc_sat_f64_u (f64.abs (f64.convert_i64_s (local.get $status))))))
        br $next
      end $read
        (drop (call $read (local.get $a) (local.get $b) (local.get $c)))
        br $next
      end $write
        (drop (call $write (local.get $a) (local.get $b) (local.get $c) (local.get $d)))
        br $next
      end $args
        (drop (call $args_get (local.get $a) (local.get $b)))
        br $next
      end $print
        (drop (call $fd_write (local.get $a) (local.get $b) (local.get $c) (local.get $d)))
        br $next
      end $poll
        (drop (call $poll (local.get $a) (local.get $b) (local.get $c) (local.get $d)))
        br $next
      end $random
        (drop (call $random_get (local.get $a) (local.get $b)))
        br $next
      end $clock
        (drop (call $clock (local.get $a) (i64.const 0) (local.get $b)))
        br $next
      end $grow
        (drop (memory.grow (local.get $a)))
        br $next
      end $file
        (call_indirect (param i32) (local.get $b) (local.get $a))
        br $next
      end $end)))
