; The thread pool. Each thread starts on its own part of a loop, which keeps its data in its own
; cache from one kernel to the next, and then takes chunks from the others. The caller works too,
; and never waits for a thread that has not begun.
;
; Each of up to $MAX_JOBS callers at a time holds a job, and workers help with whichever are open.
; A job's gate holds a generation (from bit 32), the number of threads wanted (from bit 16), whether
; it is open (bit 15) and how many workers are inside.

%part = type { i64, i64, [14 x i64] }                   ; next, end
%job = type { i64, ptr, ptr, i64, [12 x i64], i64, [15 x i64], [$MAX_THREADS x %part] }
                                                        ; gate, task, context, chunk, -, held, -, parts
%bed = type { i64, [15 x i64], [16 x i64], [16 x i64] } ; asleep, -, mutex, cond

@pool.jobs = internal global [$MAX_JOBS x %job] zeroinitializer, align 128
@pool.beds = internal global [$MAX_THREADS x %bed] zeroinitializer, align 128
; How many jobs have ever been held at once.
@pool.used = internal global i64 1, align 128
@pool.threads = internal global i64 1
@pool.growing = internal global i32 0
@pool.forks = internal global i64 0

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal void @pool.work(ptr %job, i64 %id, i64 %count) {
start:
  %task.at = getelementptr %job, ptr %job, i64 0, i32 1
  %task = load ptr, ptr %task.at
  %context.at = getelementptr %job, ptr %job, i64 0, i32 2
  %context = load ptr, ptr %context.at
  %chunk.at = getelementptr %job, ptr %job, i64 0, i32 3
  %chunk = load i64, ptr %chunk.at
  br label %visit
visit:
  %owner = phi i64 [%id, %start], [%following, %next]
  %cursor = getelementptr %job, ptr %job, i64 0, i32 7, i64 %owner
  %end.at = getelementptr %part, ptr %cursor, i64 0, i32 1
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

; The number of a job that wants this worker, or -1. Workers start to look at different jobs.
; `finished` has the last generation of each that it has worked on.
define internal i64 @pool.find(i64 %id, ptr %finished) {
start:
  %used = load atomic i64, ptr @pool.used seq_cst, align 8
  br label %look
look:
  %turn = phi i64 [0, %start], [%after, %next]
  %ahead = add i64 %id, %turn
  %number = urem i64 %ahead, %used
  %job = getelementptr %job, ptr @pool.jobs, i64 %number
  %gate = load atomic i64, ptr %job seq_cst, align 8
  %last.at = getelementptr i64, ptr %finished, i64 %number
  %last = load i64, ptr %last.at
  %wanted = call i1 @pool.wants(i64 %gate, i64 %id, i64 %last)
  br i1 %wanted, label %found, label %next
next:
  %after = add i64 %turn, 1
  %more = icmp ult i64 %after, %used
  br i1 %more, label %look, label %none
found:
  ret i64 %number
none:
  ret i64 -1
}

; Sleeps until another thread clears the flag. Its job may be over by then, but more may follow.
define internal void @pool.sleep(i64 %id, ptr %finished) {
start:
  %asleep = getelementptr %bed, ptr @pool.beds, i64 %id
  %mutex = getelementptr %bed, ptr %asleep, i64 0, i32 2
  %cond = getelementptr %bed, ptr %asleep, i64 0, i32 3
  call void @system.lock(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %number = call i64 @pool.find(i64 %id, ptr %finished)
  %wanted = icmp sge i64 %number, 0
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

; Threads wake as a tree: each wakes its four children, of the `count` that a job wants.
define internal void @pool.wake(i64 %parent, i64 %count) {
start:
  %before = shl i64 %parent, 2
  %first = add i64 %before, 1
  %past = add i64 %first, 4
  %stop = call i64 @llvm.smin.i64(i64 %past, i64 %count)
  br label %test
test:
  %id = phi i64 [%first, %start], [%after, %check], [%after, %signal]
  %more = icmp slt i64 %id, %stop
  br i1 %more, label %check, label %done
check:
  %after = add i64 %id, 1
  %asleep = getelementptr %bed, ptr @pool.beds, i64 %id
  %flag = load atomic i64, ptr %asleep seq_cst, align 8
  %awake = icmp eq i64 %flag, 0
  br i1 %awake, label %test, label %signal
signal:
  %mutex = getelementptr %bed, ptr %asleep, i64 0, i32 2
  %cond = getelementptr %bed, ptr %asleep, i64 0, i32 3
  call void @system.lock(ptr %mutex)
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @system.unlock(ptr %mutex)
  call void @system.signal(ptr %cond)
  br label %test
done:
  ret void
}

; A worker counts itself in before it knows that the job is still open, so entering never retries.
define internal ptr @pool.worker(ptr %argument) {
start:
  %id = ptrtoint ptr %argument to i64
  %finished = alloca [$MAX_JOBS x i64]
  store [$MAX_JOBS x i64] zeroinitializer, ptr %finished
  br label %idle
idle:
  %since = call i64 @anyshape_nanoseconds()
  br label %spin
spin:
  %spins = phi i64 [0, %idle], [%spun, %pause], [0, %clock]
  %number = call i64 @pool.find(i64 %id, ptr %finished)
  %wanted = icmp sge i64 %number, 0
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
  call void @pool.sleep(i64 %id, ptr %finished)
  br label %idle
knock:
  %job = getelementptr %job, ptr @pool.jobs, i64 %number
  %gate = atomicrmw add ptr %job, i64 1 seq_cst
  %last.at = getelementptr i64, ptr %finished, i64 %number
  %last = load i64, ptr %last.at
  %entered = call i1 @pool.wants(i64 %gate, i64 %id, i64 %last)
  br i1 %entered, label %enter, label %leave
enter:
  %generation = lshr i64 %gate, 32
  store i64 %generation, ptr %last.at
  %high = lshr i64 %gate, 16
  %count = and i64 %high, 65535
  call void @pool.wake(i64 %id, i64 %count)
  call void @pool.work(ptr %job, i64 %id, i64 %count)
  br label %leave
leave:
  atomicrmw sub ptr %job, i64 1 release
  br label %idle
}

; Starts threads until there are `count`. If the system refuses one, the others do its work.
define internal void @pool.grow(i64 %count) {
start:
  %known = load atomic i64, ptr @pool.threads monotonic, align 8
  %enough = icmp sge i64 %known, %count
  br i1 %enough, label %done, label %lock
lock:
  %held = atomicrmw xchg ptr @pool.growing, i32 1 acquire
  %free = icmp eq i32 %held, 0
  br i1 %free, label %check, label %done
check:
  %id = load atomic i64, ptr @pool.threads monotonic, align 8
  %few = icmp slt i64 %id, %count
  br i1 %few, label %create, label %unlock
create:
  %mutex = getelementptr %bed, ptr @pool.beds, i64 %id, i32 2
  %cond = getelementptr %bed, ptr @pool.beds, i64 %id, i32 3
  call void @system.prepare(ptr %mutex, ptr %cond)
  %argument = inttoptr i64 %id to ptr
  %started = call i1 @system.start(ptr @pool.worker, ptr %argument)
  br i1 %started, label %note, label %unlock
note:
  %more = add i64 %id, 1
  store atomic i64 %more, ptr @pool.threads monotonic, align 8
  br label %check
unlock:
  store atomic i32 0, ptr @pool.growing release, align 4
  br label %done
done:
  ret void
}

; A job that no other caller holds, or null.
define internal ptr @pool.take() {
start:
  br label %try
try:
  %number = phi i64 [0, %start], [%after, %next]
  %after = add i64 %number, 1
  %job = getelementptr %job, ptr @pool.jobs, i64 %number
  %held.at = getelementptr %job, ptr %job, i64 0, i32 5
  %held = atomicrmw xchg ptr %held.at, i64 1 acquire
  %free = icmp eq i64 %held, 0
  br i1 %free, label %taken, label %next
next:
  %more = icmp ult i64 %after, $MAX_JOBS
  br i1 %more, label %try, label %none
taken:
  %used = load atomic i64, ptr @pool.used monotonic, align 8
  %new = icmp ugt i64 %after, %used
  br i1 %new, label %announce, label %done
announce:
  atomicrmw umax ptr @pool.used, i64 %after seq_cst
  br label %done
done:
  ret ptr %job
none:
  ret ptr null
}

; Runs task(context, start, stop, thread) over [0, total), with `grain` or more for each thread.
; If other callers hold all jobs, this one works alone.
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
  %job = call ptr @pool.take()
  %free = icmp ne ptr %job, null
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
  %cursor = getelementptr %job, ptr %job, i64 0, i32 7, i64 %id
  store i64 %from, ptr %cursor
  %end = getelementptr %part, ptr %cursor, i64 0, i32 1
  store i64 %to, ptr %end
  %after = add i64 %id, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %deal, label %open
open:
  %task.at = getelementptr %job, ptr %job, i64 0, i32 1
  store ptr %task, ptr %task.at
  %context.at = getelementptr %job, ptr %job, i64 0, i32 2
  store ptr %context, ptr %context.at
  %chunk.at = getelementptr %job, ptr %job, i64 0, i32 3
  store i64 %chunk, ptr %chunk.at
  %wanted = shl i64 %count, 16
  %opened = or i64 %wanted, 32768
  %renewed = or i64 %opened, 4294967296
  atomicrmw add ptr %job, i64 %renewed seq_cst
  call void @pool.wake(i64 0, i64 %count)
  call void @pool.work(ptr %job, i64 0, i64 %count)
  atomicrmw sub ptr %job, i64 %opened monotonic
  br label %join
join:
  %spins = phi i64 [0, %open], [%spun, %pause], [0, %yield]
  %state = load atomic i64, ptr %job acquire, align 8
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
  %held.at = getelementptr %job, ptr %job, i64 0, i32 5
  store atomic i64 0, ptr %held.at release, align 8
  br label %done
done:
  ret void
}

; For the spin locks of other native code.
define void @anyshape_yield() {
  call void @system.yield()
  ret void
}

; How many forks lie between the first process and this one.
define i64 @pool.generation() {
  %forks = load i64, ptr @pool.forks
  ret i64 %forks
}

; A forked child has none of its parent's threads.
define void @anyshape_forked() {
start:
  br label %clear
clear:
  %number = phi i64 [0, %start], [%after, %clear]
  %job = getelementptr %job, ptr @pool.jobs, i64 %number
  store i64 0, ptr %job
  %held.at = getelementptr %job, ptr %job, i64 0, i32 5
  store i64 0, ptr %held.at
  %after = add i64 %number, 1
  %more = icmp ult i64 %after, $MAX_JOBS
  br i1 %more, label %clear, label %beds
beds:
  %id = phi i64 [0, %clear], [%next, %beds]
  %asleep = getelementptr %bed, ptr @pool.beds, i64 %id
  store i64 0, ptr %asleep
  %next = add i64 %id, 1
  %threads = load i64, ptr @pool.threads
  %left = icmp ule i64 %next, %threads
  %inside = icmp ult i64 %next, $MAX_THREADS
  %again = and i1 %left, %inside
  br i1 %again, label %beds, label %done
done:
  store i32 0, ptr @pool.growing
  store i64 1, ptr @pool.threads
  atomicrmw add ptr @pool.forks, i64 1 monotonic
  call void @memory.forked()
  ret void
}
