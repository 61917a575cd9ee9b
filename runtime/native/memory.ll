; Buffers for intermediates and outputs. Freed ones are kept by size class, four classes to each
; power of two, so that a repeated call touches no new page.
;
; While much is kept, a thread wakes now and then, and returns what lay unused while it slept.
;
; The words before a buffer: -1 its class, -2 its capacity, -3 what the system gave, -4 the next
; buffer of its list, -5 the word that points at it while a run owns it, -6 the epoch in which it was
; freed, -7 how many bytes the system gave.

@memory.lock = internal global i32 0
@memory.lists = internal global [264 x ptr] zeroinitializer
@memory.used = internal global i64 0
@memory.peak = internal global i64 0
@memory.kept = internal global i64 0
@memory.colour = internal global i64 0
@memory.epoch = internal global i64 0
@memory.sweeping = internal global i1 false

declare ptr @malloc(i64)
declare void @free(ptr)
declare i64 @llvm.ctlz.i64(i64, i1)

define internal void @memory.acquire() {
start:
  br label %try
try:
  %held = atomicrmw xchg ptr @memory.lock, i32 1 acquire
  %got = icmp eq i32 %held, 0
  br i1 %got, label %done, label %wait
wait:
  call void @system.yield()
  br label %try
done:
  ret void
}

define internal void @memory.destroy(ptr %buffer) {
start:
  %raw.at = getelementptr i64, ptr %buffer, i64 -3
  %raw = load ptr, ptr %raw.at
  %total.at = getelementptr i64, ptr %buffer, i64 -7
  %total = load i64, ptr %total.at
  %mapped = icmp uge i64 %total, $MIN_MAPPED
  br i1 %mapped, label %unmap, label %free
unmap:
  call void @system.unmap(ptr %raw, i64 %total)
  ret void
free:
  call void @free(ptr %raw)
  ret void
}

; Returns the kept buffers that were freed before the epoch `before`. The system gets them once the
; lock is free again.
define internal void @memory.drop(i64 %before) {
start:
  %stale = alloca ptr
  store ptr null, ptr %stale
  call void @memory.acquire()
  br label %class
class:
  %n = phi i64 [0, %start], [%after, %next]
  %list = getelementptr ptr, ptr @memory.lists, i64 %n
  br label %look
look:
  %word = phi ptr [%list, %class], [%link, %check], [%word, %unlink]
  %buffer = load ptr, ptr %word
  %last = icmp eq ptr %buffer, null
  br i1 %last, label %next, label %check
check:
  %link = getelementptr i64, ptr %buffer, i64 -4
  %epoch.at = getelementptr i64, ptr %buffer, i64 -6
  %epoch = load i64, ptr %epoch.at
  %old = icmp ult i64 %epoch, %before
  br i1 %old, label %unlink, label %look
unlink:
  call void @memory.take(ptr %word)
  %others = load ptr, ptr %stale
  store ptr %others, ptr %link
  store ptr %buffer, ptr %stale
  br label %look
next:
  %after = add i64 %n, 1
  %more = icmp ult i64 %after, 256
  br i1 %more, label %class, label %unlock
unlock:
  store atomic i32 0, ptr @memory.lock release, align 4
  br label %return
return:
  %first = load ptr, ptr %stale
  %none = icmp eq ptr %first, null
  br i1 %none, label %done, label %destroy
destroy:
  %rest.at = getelementptr i64, ptr %first, i64 -4
  %rest = load ptr, ptr %rest.at
  store ptr %rest, ptr %stale
  call void @memory.destroy(ptr %first)
  br label %return
done:
  ret void
}

; Takes the kept buffer that `word` points at off its list. The caller holds the lock.
define internal void @memory.take(ptr %word) {
  %buffer = load ptr, ptr %word
  %link = getelementptr i64, ptr %buffer, i64 -4
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %word
  %capacity.at = getelementptr i64, ptr %buffer, i64 -2
  %capacity = load i64, ptr %capacity.at
  %kept = load i64, ptr @memory.kept
  %less = sub i64 %kept, %capacity
  store i64 %less, ptr @memory.kept
  ret void
}

; Returns every kept buffer to the system.
define void @anyshape_trim() {
  call void @memory.drop(i64 -1)
  ret void
}

define internal ptr @memory.sweep(ptr %unused) {
start:
  br label %again
again:
  %ended = atomicrmw add ptr @memory.epoch, i64 1 monotonic
  %current = add i64 %ended, 1
  call void @system.sleep(i32 $UNUSED_SECONDS)
  call void @memory.drop(i64 %current)
  call void @memory.acquire()
  %kept = load i64, ptr @memory.kept
  %much = icmp ugt i64 %kept, $ALWAYS_KEPT
  store i1 %much, ptr @memory.sweeping
  store atomic i32 0, ptr @memory.lock release, align 4
  br i1 %much, label %again, label %done
done:
  ret ptr null
}

; Large buffers start at different places in a page, or their streams would alias in the cache.
define internal ptr @memory.create(i64 %class, i64 %capacity) {
start:
  %turn = atomicrmw add ptr @memory.colour, i64 5 monotonic
  %colour = and i64 %turn, 15
  %shift = mul i64 %colour, 256
  %large = icmp uge i64 %capacity, 16384
  %skip = select i1 %large, i64 %shift, i64 0
  %lead = add i64 %skip, 64
  %needed = add i64 %capacity, %lead
  %huge = icmp uge i64 %capacity, 2097152
  %align = select i1 %huge, i64 2097152, i64 64
  %total = add i64 %needed, %align
  %mapped = icmp uge i64 %total, $MIN_MAPPED
  br i1 %mapped, label %map, label %allocate
map:
  %pages = call ptr @system.map(i64 %total)
  br label %check
allocate:
  %block = call ptr @malloc(i64 %total)
  br label %check
check:
  %raw = phi ptr [%pages, %map], [%block, %allocate]
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %none, label %given
none:
  ret ptr null
given:
  %address = ptrtoint ptr %raw to i64
  %negated = sub i64 0, %address
  %mask = sub i64 %align, 1
  %gap = and i64 %negated, %mask
  %aligned = getelementptr i8, ptr %raw, i64 %gap
  br i1 %huge, label %advise, label %label
advise:
  %whole = and i64 %needed, -2097152
  call void @system.prefer_huge_pages(ptr %aligned, i64 %whole)
  br label %label
label:
  %buffer = getelementptr i8, ptr %aligned, i64 %lead
  %class.at = getelementptr i64, ptr %buffer, i64 -1
  store i64 %class, ptr %class.at
  %capacity.at = getelementptr i64, ptr %buffer, i64 -2
  store i64 %capacity, ptr %capacity.at
  %raw.at = getelementptr i64, ptr %buffer, i64 -3
  store ptr %raw, ptr %raw.at
  %total.at = getelementptr i64, ptr %buffer, i64 -7
  store i64 %total, ptr %total.at
  ret ptr %buffer
}

; Gives a buffer that the run owns, or null with the failure in the frame.
define ptr @anyshape_alloc(ptr %frame, i64 %bytes) {
start:
  %absurd = icmp ugt i64 %bytes, $MAX_BYTES
  br i1 %absurd, label %fail, label %classify
classify:
  %size = call i64 @llvm.umax.i64(i64 %bytes, i64 64)
  %last = sub i64 %size, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 true)
  %scale = sub i64 61, %zeros
  %top = lshr i64 %last, %scale
  %steps = add i64 %top, 1
  %capacity = shl i64 %steps, %scale
  %first = shl i64 %scale, 2
  %class = add i64 %first, %top
  %enough = add i64 %class, 8
  call void @memory.acquire()
  %kept = load i64, ptr @memory.kept
  br label %search
search:
  ; A kept buffer may be up to four times as large as it need be.
  %tried = phi i64 [%class, %classify], [%larger, %empty]
  %list = getelementptr ptr, ptr @memory.lists, i64 %tried
  %old = load ptr, ptr %list
  %miss = icmp eq ptr %old, null
  br i1 %miss, label %empty, label %reuse
empty:
  %larger = add i64 %tried, 1
  %worthwhile = icmp ule i64 %larger, %enough
  br i1 %worthwhile, label %search, label %missed
reuse:
  call void @memory.take(ptr %list)
  br label %own
missed:
  ; What is kept and does not fit is from other sizes. It may grow as large as a run has been.
  ; A run that needs more than any before has outgrown it, and so gives it back at once.
  %peak = load i64, ptr @memory.peak
  %before = load i64, ptr @memory.used
  store atomic i32 0, ptr @memory.lock release, align 4
  %limit = add i64 %peak, 16777216
  %excess = icmp ugt i64 %kept, %limit
  %after = add i64 %before, %capacity
  %record = icmp ugt i64 %after, %peak
  %much = icmp ugt i64 %kept, 4194304
  %outgrown = and i1 %record, %much
  %stale = or i1 %excess, %outgrown
  br i1 %stale, label %trim, label %create
create:
  %new = call ptr @memory.create(i64 %class, i64 %capacity)
  %short = icmp eq ptr %new, null
  br i1 %short, label %trim, label %created
trim:
  call void @anyshape_trim()
  %retried = call ptr @memory.create(i64 %class, i64 %capacity)
  %still = icmp eq ptr %retried, null
  br i1 %still, label %fail, label %created
created:
  %made = phi ptr [%new, %create], [%retried, %trim]
  call void @memory.acquire()
  br label %own
own:
  %buffer = phi ptr [%old, %reuse], [%made, %created]
  %used = load i64, ptr @memory.used
  %held.at = getelementptr i64, ptr %buffer, i64 -2
  %held = load i64, ptr %held.at
  %now = add i64 %used, %held
  store i64 %now, ptr @memory.used
  %highest = load i64, ptr @memory.peak
  %higher = call i64 @llvm.umax.i64(i64 %highest, i64 %now)
  store i64 %higher, ptr @memory.peak
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  %next = load ptr, ptr %live
  %next.at = getelementptr i64, ptr %buffer, i64 -4
  store ptr %next, ptr %next.at
  call void @memory.link(ptr %next.at, ptr %next)
  call void @memory.link(ptr %live, ptr %buffer)
  store atomic i32 0, ptr @memory.lock release, align 4
  ret ptr %buffer
fail:
  store i64 $OUT_OF_MEMORY, ptr %frame
  %wanted = getelementptr i64, ptr %frame, i64 $FIRST
  store i64 %bytes, ptr %wanted
  ret ptr null
}

define internal void @memory.link(ptr %word, ptr %buffer) {
start:
  store ptr %buffer, ptr %word
  %none = icmp eq ptr %buffer, null
  br i1 %none, label %done, label %back
back:
  %at = getelementptr i64, ptr %buffer, i64 -5
  store ptr %word, ptr %at
  br label %done
done:
  ret void
}

; Takes a buffer off the list of the run that owns it.
define internal void @memory.disown(ptr %buffer) {
  %next.at = getelementptr i64, ptr %buffer, i64 -4
  %next = load ptr, ptr %next.at
  %word.at = getelementptr i64, ptr %buffer, i64 -5
  %word = load ptr, ptr %word.at
  call void @memory.link(ptr %word, ptr %next)
  ret void
}

define internal void @memory.release(ptr %buffer) {
start:
  %class.at = getelementptr i64, ptr %buffer, i64 -1
  %class = load i64, ptr %class.at
  %capacity.at = getelementptr i64, ptr %buffer, i64 -2
  %capacity = load i64, ptr %capacity.at
  call void @memory.acquire()
  %used = load i64, ptr @memory.used
  %now = sub i64 %used, %capacity
  store i64 %now, ptr @memory.used
  %kept = load i64, ptr @memory.kept
  %more = add i64 %kept, %capacity
  %full = icmp ugt i64 %more, $MAX_KEPT
  br i1 %full, label %drop, label %keep
keep:
  %list = getelementptr ptr, ptr @memory.lists, i64 %class
  %rest = load ptr, ptr %list
  %link = getelementptr i64, ptr %buffer, i64 -4
  store ptr %rest, ptr %link
  store ptr %buffer, ptr %list
  store i64 %more, ptr @memory.kept
  %epoch = load atomic i64, ptr @memory.epoch monotonic, align 8
  %epoch.at = getelementptr i64, ptr %buffer, i64 -6
  store i64 %epoch, ptr %epoch.at
  %much = icmp ugt i64 %more, $ALWAYS_KEPT
  %sweeping = load i1, ptr @memory.sweeping
  %unswept = icmp ugt i1 %much, %sweeping
  br i1 %unswept, label %sweep, label %done
sweep:
  %started = call i1 @system.start(ptr @memory.sweep, ptr null)
  store i1 %started, ptr @memory.sweeping
  br label %done
done:
  store atomic i32 0, ptr @memory.lock release, align 4
  ret void
drop:
  store atomic i32 0, ptr @memory.lock release, align 4
  call void @memory.destroy(ptr %buffer)
  ret void
}

; The calls of a ragged run free buffers of one list on several threads, so that takes the lock.
define void @anyshape_free(ptr %frame, ptr %buffer) {
  call void @memory.acquire()
  call void @memory.disown(ptr %buffer)
  store atomic i32 0, ptr @memory.lock release, align 4
  call void @memory.release(ptr %buffer)
  ret void
}

; Gives `buffer` if it has room for `bytes`, or else a new one with its first `kept` bytes. The size
; classes are geometric, so a buffer that grows row by row is copied a constant number of times over.
define ptr @anyshape_grow(ptr %frame, ptr %buffer, i64 %kept, i64 %bytes) {
start:
  %capacity.at = getelementptr i64, ptr %buffer, i64 -2
  %capacity = load i64, ptr %capacity.at
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %same, label %move
same:
  ret ptr %buffer
move:
  %new = call ptr @anyshape_alloc(ptr %frame, i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %copy
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %buffer, i64 %kept, i1 false)
  call void @anyshape_free(ptr %frame, ptr %buffer)
  br label %done
done:
  ret ptr %new
}

; Gives a run the buffers that one of its calls has allocated under a frame of its own.
define void @anyshape_adopt(ptr %frame, ptr %other) {
start:
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  %theirs = getelementptr i64, ptr %other, i64 $LIVE
  br label %check
check:
  %buffer = load ptr, ptr %theirs
  %none = icmp eq ptr %buffer, null
  br i1 %none, label %done, label %move
move:
  call void @memory.disown(ptr %buffer)
  %next = load ptr, ptr %live
  %next.at = getelementptr i64, ptr %buffer, i64 -4
  call void @memory.link(ptr %next.at, ptr %next)
  call void @memory.link(ptr %live, ptr %buffer)
  br label %check
done:
  ret void
}

; Frees what a run still owns at its end.
define void @anyshape_abandon(ptr %frame) {
start:
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  br label %check
check:
  %buffer = load ptr, ptr %live
  %none = icmp eq ptr %buffer, null
  br i1 %none, label %done, label %drop
drop:
  call void @anyshape_free(ptr %frame, ptr %buffer)
  br label %check
done:
  ret void
}

; If another thread was changing the lists when the process forked, the child starts without them.
define internal void @memory.forked() {
start:
  store i1 false, ptr @memory.sweeping
  %held = load i32, ptr @memory.lock
  %clean = icmp eq i32 %held, 0
  br i1 %clean, label %done, label %forget
forget:
  call void @llvm.memset.p0.i64(ptr @memory.lists, i8 0, i64 2048, i1 false)
  store i64 0, ptr @memory.kept
  store i32 0, ptr @memory.lock
  br label %done
done:
  ret void
}
