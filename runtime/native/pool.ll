; The thread pool. Each thread starts on its own part of a loop, which keeps its data in its own
; cache from one kernel to the next, and then takes chunks from the others. The caller works too,
; and never waits for a thread that has not begun.
;
; The gate holds a generation (from bit 32), the number of threads wanted (from bit 16), whether
; the job is open (bit 15) and how many workers are inside.

%job = type { i64, ptr, ptr, i64 }                            ; gate, task, context, chunk
%slot = type { i64, i64, i64, [13 x i64], [16 x i64], [16 x i64] } ; next, end, asleep, -, mutex, cond

@pool.job = internal global %job zeroinitializer, align 128
@pool.slots = internal global [$MAX_THREADS x %slot] zeroinitializer, align 128
@pool.busy = internal global i32 0, align 128
@pool.threads = internal global i64 1

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal void @pool.work(i64 %id, i64 %count) {
start:
  %task = load ptr, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 1)
  %context = load ptr, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 2)
  %chunk = load i64, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 3)
  br label %visit
visit:
  %owner = phi i64 [%id, %start], [%following, %next]
  %cursor = getelementptr %slot, ptr @pool.slots, i64 %owner
  %end.at = getelementptr %slot, ptr %cursor, i64 0, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %seen = load atomic i64, ptr %cursor monotonic, align 8
  %left = icmp slt i64 %seen, %end
  br i1 %left, label %claim, label %next
claim:
  %from = atomicrmw add ptr %cursor, i64 %chunk monotonic
  %got = icmp slt i64 %from, %end
  br i1 %got, label %run, label %next
run:
  %past = add i64 %from, %chunk
  %to = call i64 @llvm.smin.i64(i64 %past, i64 %end)
  call void %task(ptr %context, i64 %from, i64 %to, i64 %id)
  br label %look
next:
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %count
  %following = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %following, %id
  br i1 %round, label %done, label %visit
done:
  ret void
}

; Whether the gate shows an open job that is new to this worker, and has a part for it.
define internal i1 @pool.wants(i64 %gate, i64 %id, i64 %finished) {
  %generation = lshr i64 %gate, 32
  %new = icmp ne i64 %generation, %finished
  %high = lshr i64 %gate, 16
  %count = and i64 %high, 65535
  %needed = icmp ult i64 %id, %count
  %bit = and i64 %gate, 32768
  %open = icmp ne i64 %bit, 0
  %both = and i1 %new, %needed
  %all = and i1 %both, %open
  ret i1 %all
}

; Sleeps until a caller clears the flag. That caller's job may be over by then, but more may follow.
define internal void @pool.sleep(i64 %id, i64 %finished) {
start:
  %asleep = getelementptr %slot, ptr @pool.slots, i64 %id, i32 2
  %mutex = getelementptr %slot, ptr @pool.slots, i64 %id, i32 4
  %cond = getelementptr %slot, ptr @pool.slots, i64 %id, i32 5
  call void @system.lock(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %gate = load atomic i64, ptr @pool.job seq_cst, align 8
  %wanted = call i1 @pool.wants(i64 %gate, i64 %id, i64 %finished)
  br i1 %wanted, label %done, label %wait
wait:
  call void @system.wait(ptr %cond, ptr %mutex)
  %flag = load atomic i64, ptr %asleep seq_cst, align 8
  %woken = icmp eq i64 %flag, 0
  br i1 %woken, label %done, label %wait
done:
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @system.unlock(ptr %mutex)
  ret void
}

define internal ptr @pool.worker(ptr %argument) {
start:
  %id = ptrtoint ptr %argument to i64
  br label %idle
idle:
  %finished = phi i64 [0, %start], [%generation, %enter], [%finished, %sleep]
  %since = call i64 @anyshape_nanoseconds()
  br label %spin
spin:
  %spins = phi i64 [0, %idle], [%spun, %pause], [0, %clock], [0, %knock]
  %gate = load atomic i64, ptr @pool.job monotonic, align 8
  %wanted = call i1 @pool.wants(i64 %gate, i64 %id, i64 %finished)
  br i1 %wanted, label %knock, label %pause
pause:
  call void asm sideeffect "$PAUSE", ""()
  %spun = add i64 %spins, 1
  %again = icmp ult i64 %spun, 1024
  br i1 %again, label %spin, label %clock
clock:
  call void @system.yield()
  %now = call i64 @anyshape_nanoseconds()
  %waited = sub i64 %now, %since
  %patient = icmp ult i64 %waited, $SPIN_NANOSECONDS
  br i1 %patient, label %spin, label %sleep
sleep:
  call void @pool.sleep(i64 %id, i64 %finished)
  br label %idle
knock:
  %inside = add i64 %gate, 1
  %swap = cmpxchg ptr @pool.job, i64 %gate, i64 %inside acquire monotonic
  %entered = extractvalue { i64, i1 } %swap, 1
  br i1 %entered, label %enter, label %spin
enter:
  %generation = lshr i64 %gate, 32
  %high = lshr i64 %gate, 16
  %count = and i64 %high, 65535
  call void @pool.work(i64 %id, i64 %count)
  atomicrmw sub ptr @pool.job, i64 1 release
  br label %idle
}

; Starts threads until there are `count`. If the system refuses one, the others do its work.
define internal void @pool.grow(i64 %count) {
start:
  br label %check
check:
  %id = load i64, ptr @pool.threads
  %few = icmp slt i64 %id, %count
  br i1 %few, label %create, label %done
create:
  %asleep = getelementptr %slot, ptr @pool.slots, i64 %id, i32 2
  %mutex = getelementptr %slot, ptr @pool.slots, i64 %id, i32 4
  %cond = getelementptr %slot, ptr @pool.slots, i64 %id, i32 5
  store i64 0, ptr %asleep
  call void @system.prepare(ptr %mutex, ptr %cond)
  %argument = inttoptr i64 %id to ptr
  %started = call i1 @system.start(ptr @pool.worker, ptr %argument)
  br i1 %started, label %note, label %done
note:
  %more = add i64 %id, 1
  store i64 %more, ptr @pool.threads
  br label %check
done:
  ret void
}

define internal void @pool.wake(i64 %count) {
start:
  br label %check
check:
  %id = phi i64 [1, %start], [%after, %next]
  %asleep = getelementptr %slot, ptr @pool.slots, i64 %id, i32 2
  %flag = load atomic i64, ptr %asleep seq_cst, align 8
  %awake = icmp eq i64 %flag, 0
  br i1 %awake, label %next, label %signal
signal:
  %mutex = getelementptr %slot, ptr @pool.slots, i64 %id, i32 4
  %cond = getelementptr %slot, ptr @pool.slots, i64 %id, i32 5
  call void @system.lock(ptr %mutex)
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @system.unlock(ptr %mutex)
  call void @system.signal(ptr %cond)
  br label %next
next:
  %after = add i64 %id, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %check, label %done
done:
  ret void
}

; Runs task(context, start, stop, thread) over [0, total), with `grain` or more for each thread.
; While another caller has the pool, this one works alone.
define void @anyshape_parallel(ptr %frame, ptr %task, ptr %context, i64 %total, i64 %grain) {
start:
  %some = icmp sgt i64 %total, 0
  br i1 %some, label %plan, label %done
plan:
  %threads.at = getelementptr i64, ptr %frame, i64 $THREADS
  %threads = load i64, ptr %threads.at
  %least = call i64 @llvm.umax.i64(i64 %grain, i64 1)
  %worth = udiv i64 %total, %least
  %count = call i64 @llvm.smin.i64(i64 %worth, i64 %threads)
  %several = icmp sgt i64 %count, 1
  br i1 %several, label %take, label %alone
take:
  %held = atomicrmw xchg ptr @pool.busy, i32 1 acquire
  %free = icmp eq i32 %held, 0
  br i1 %free, label %post, label %alone
alone:
  call void %task(ptr %context, i64 0, i64 %total, i64 0)
  ret void
post:
  call void @pool.grow(i64 %count)
  %share = udiv i64 %total, %count
  %extra = urem i64 %total, %count
  %fine = lshr i64 %share, 5
  %half = lshr i64 %least, 1
  %coarse = call i64 @llvm.umax.i64(i64 %fine, i64 %half)
  %chunk = call i64 @llvm.umax.i64(i64 %coarse, i64 1)
  br label %deal
deal:
  %id = phi i64 [0, %post], [%after, %deal]
  %from = phi i64 [0, %post], [%to, %deal]
  %longer = icmp ult i64 %id, %extra
  %one = zext i1 %longer to i64
  %length = add i64 %share, %one
  %to = add i64 %from, %length
  %cursor = getelementptr %slot, ptr @pool.slots, i64 %id
  store i64 %from, ptr %cursor
  %end = getelementptr %slot, ptr %cursor, i64 0, i32 1
  store i64 %to, ptr %end
  %after = add i64 %id, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %deal, label %open
open:
  store ptr %task, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 1)
  store ptr %context, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 2)
  store i64 %chunk, ptr getelementptr (%job, ptr @pool.job, i64 0, i32 3)
  %old = load atomic i64, ptr @pool.job monotonic, align 8
  %previous = and i64 %old, -4294967296
  %opened = add i64 %previous, 4295000064
  %wanted = shl i64 %count, 16
  %gate = or i64 %opened, %wanted
  store atomic i64 %gate, ptr @pool.job seq_cst, align 8
  call void @pool.wake(i64 %count)
  call void @pool.work(i64 0, i64 %count)
  atomicrmw sub ptr @pool.job, i64 32768 monotonic
  br label %join
join:
  %spins = phi i64 [0, %open], [%spun, %pause], [0, %yield]
  %state = load atomic i64, ptr @pool.job acquire, align 8
  %inside = and i64 %state, 32767
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %close, label %pause
pause:
  call void asm sideeffect "$PAUSE", ""()
  %spun = add i64 %spins, 1
  %again = icmp ult i64 %spun, 1024
  br i1 %again, label %join, label %yield
yield:
  call void @system.yield()
  br label %join
close:
  store atomic i32 0, ptr @pool.busy release, align 4
  br label %done
done:
  ret void
}

; For the spin locks of other native code.
define void @anyshape_yield() {
  call void @system.yield()
  ret void
}

; A forked child has none of its parent's threads.
define void @anyshape_forked() {
  store i64 0, ptr @pool.job
  store i32 0, ptr @pool.busy
  store i64 1, ptr @pool.threads
  call void @memory.forked()
  ret void
}
