; Runs the threads of a launch, which are coroutines, one warp at a time.
;
; A warp runs until all its lanes wait at a barrier or are over, so a missing barrier shows. Lanes
; that wait for different things are a fault, and so is a vector access that is not aligned.

@gpu.block = global i32 0
@gpu.x = global i32 0
@gpu.y = global i32 0
@gpu.thread = global i64 0
@gpu.fault = global i64 0
@gpu.waits = global [1024 x i8] zeroinitializer ; 0 new, 2 for its warp, 3 at a barrier, 4 over
@gpu.handles = global [1024 x ptr] zeroinitializer
@gpu.offered = global [32 x [10 x i32]] zeroinitializer
@gpu.seen = global [32 x [10 x i32]] zeroinitializer
@gpu.frames = global ptr null

declare void @llvm.coro.resume(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare ptr @memcpy(ptr, ptr, i64)
declare i32 @memcmp(ptr, ptr, i64)

define void @gpu.wait(i8 %reason) {
  %thread = load i64, ptr @gpu.thread
  %at = getelementptr i8, ptr @gpu.waits, i64 %thread
  store i8 %reason, ptr %at
  ret void
}

define i32 @gpu.lane() {
  %thread = load i64, ptr @gpu.thread
  %narrow = trunc i64 %thread to i32
  %lane = and i32 %narrow, 31
  ret i32 %lane
}

define ptr @gpu.own(i32 %word) {
  %lane = call i32 @gpu.lane()
  %at = getelementptr [10 x i32], ptr @gpu.offered, i32 %lane, i32 %word
  ret ptr %at
}

define i32 @gpu.shuffle(i32 %mask) {
  %lane = call i32 @gpu.lane()
  %other = xor i32 %lane, %mask
  %at = getelementptr [10 x i32], ptr @gpu.seen, i32 %other
  %value = load i32, ptr %at
  ret i32 %value
}

; An element of one of the four tiles whose rows the lanes have offered.
define i32 @gpu.tile(i1 %flipped, i32 %tile, i32 %i, i32 %j) {
  %row = select i1 %flipped, i32 %j, i32 %i
  %column = select i1 %flipped, i32 %i, i32 %j
  %row.at = getelementptr [8 x [10 x i32]], ptr @gpu.seen, i32 %tile, i32 %row
  %start = load ptr, ptr %row.at, align 4
  call void @gpu.aligned(ptr %start, i64 16)
  %at = getelementptr i16, ptr %start, i32 %column
  %bits = load i16, ptr %at
  %value = zext i16 %bits to i32
  ret i32 %value
}

define i32 @gpu.fragment(i1 %flipped, i32 %tile) {
  %lane = call i32 @gpu.lane()
  %row = lshr i32 %lane, 2
  %pair = and i32 %lane, 3
  %even = shl i32 %pair, 1
  %odd = add i32 %even, 1
  %low = call i32 @gpu.tile(i1 %flipped, i32 %tile, i32 %row, i32 %even)
  %next = call i32 @gpu.tile(i1 %flipped, i32 %tile, i32 %row, i32 %odd)
  %high = shl i32 %next, 16
  %both = or i32 %low, %high
  ret i32 %both
}

define { i32, i32, i32, i32 } @gpu.fragments(i1 %flipped) {
  %x0 = call i32 @gpu.fragment(i1 %flipped, i32 0)
  %r0 = insertvalue { i32, i32, i32, i32 } poison, i32 %x0, 0
  %x1 = call i32 @gpu.fragment(i1 %flipped, i32 1)
  %r1 = insertvalue { i32, i32, i32, i32 } %r0, i32 %x1, 1
  %x2 = call i32 @gpu.fragment(i1 %flipped, i32 2)
  %r2 = insertvalue { i32, i32, i32, i32 } %r1, i32 %x2, 2
  %x3 = call i32 @gpu.fragment(i1 %flipped, i32 3)
  %r3 = insertvalue { i32, i32, i32, i32 } %r2, i32 %x3, 3
  ret { i32, i32, i32, i32 } %r3
}

; Element `k`, below 8, of the line `group` in the pairs that the lanes have offered as `word`.
define float @gpu.factor(i1 %is.bf16, i32 %word, i32 %group, i32 %k) {
  %pair = lshr i32 %k, 1
  %which = and i32 %k, 1
  %at = getelementptr [4 x [10 x [2 x i16]]], ptr @gpu.seen, i32 %group, i32 %pair, i32 %word, i32 %which
  %bits = load i16, ptr %at
  %half = bitcast i16 %bits to half
  %from.f16 = fpext half %half to float
  %wide = zext i16 %bits to i32
  %high = shl i32 %wide, 16
  %from.bf16 = bitcast i32 %high to float
  %value = select i1 %is.bf16, float %from.bf16, float %from.f16
  ret float %value
}

define float @gpu.total(i1 %is.bf16, i32 %n) {
start:
  %lane = call i32 @gpu.lane()
  %group = lshr i32 %lane, 2
  %pair = and i32 %lane, 3
  %even = shl i32 %pair, 1
  %odd = and i32 %n, 1
  %column = add i32 %even, %odd
  %lower = lshr i32 %n, 1
  %word = add i32 %n, 6
  %at = getelementptr [10 x float], ptr @gpu.seen, i32 %lane, i32 %word
  %first = load float, ptr %at
  br label %term
term:
  %k = phi i32 [0, %start], [%next, %term]
  %total = phi float [%first, %start], [%sum, %term]
  %later = lshr i32 %k, 3
  %within = and i32 %k, 7
  %skip = shl i32 %later, 1
  %a.word = add i32 %skip, %lower
  %b.word = add i32 %later, 4
  %a = call float @gpu.factor(i1 %is.bf16, i32 %a.word, i32 %group, i32 %within)
  %b = call float @gpu.factor(i1 %is.bf16, i32 %b.word, i32 %column, i32 %within)
  %product = fmul float %a, %b
  %sum = fadd float %total, %product
  %next = add i32 %k, 1
  %more = icmp ult i32 %next, 16
  br i1 %more, label %term, label %done
done:
  ret float %sum
}

define { float, float, float, float } @gpu.mma(i1 %is.bf16) {
  %x0 = call float @gpu.total(i1 %is.bf16, i32 0)
  %r0 = insertvalue { float, float, float, float } poison, float %x0, 0
  %x1 = call float @gpu.total(i1 %is.bf16, i32 1)
  %r1 = insertvalue { float, float, float, float } %r0, float %x1, 1
  %x2 = call float @gpu.total(i1 %is.bf16, i32 2)
  %r2 = insertvalue { float, float, float, float } %r1, float %x2, 2
  %x3 = call float @gpu.total(i1 %is.bf16, i32 3)
  %r3 = insertvalue { float, float, float, float } %r2, float %x3, 3
  ret { float, float, float, float } %r3
}

define ptr @gpu.frame(i64 %size) {
  %thread = load i64, ptr @gpu.thread
  %frames = load ptr, ptr @gpu.frames
  %more = add i64 %size, 63
  %whole = and i64 %more, -64
  %start = mul i64 %whole, %thread
  %frame = getelementptr i8, ptr %frames, i64 %start
  ret ptr %frame
}

define void @gpu.aligned(ptr %pointer, i64 %bytes) {
  %address = ptrtoint ptr %pointer to i64
  %rest = urem i64 %address, %bytes
  %astray = icmp ne i64 %rest, 0
  %before = load i64, ptr @gpu.fault
  %fault = select i1 %astray, i64 716, i64 %before
  store i64 %fault, ptr @gpu.fault
  ret void
}

define bfloat @__truncsfbf2(float %x) {
  %bits = bitcast float %x to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %half = add i32 %odd, 32767
  %up = add i32 %bits, %half
  %rounded = lshr i32 %up, 16
  %is.nan = fcmp uno float %x, %x
  %word = select i1 %is.nan, i32 32767, i32 %rounded
  %narrow = trunc i32 %word to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}

define float @gpu.reciprocal(float %x) {
  %result = fdiv float 1.0, %x
  ret float %result
}

; What `count` threads from `first` on all wait for, or 0 if they differ.
define i8 @gpu.common(i64 %first, i64 %count) {
  %at = getelementptr i8, ptr @gpu.waits, i64 %first
  %next = getelementptr i8, ptr %at, i64 1
  %pairs = sub i64 %count, 1
  %order = call i32 @memcmp(ptr %at, ptr %next, i64 %pairs)
  %same = icmp eq i32 %order, 0
  %reason = load i8, ptr %at
  %result = select i1 %same, i8 %reason, i8 0
  ret i8 %result
}

; Gives the driver's status.
define i64 @gpu_launch(ptr %start, ptr %args, ptr %frames, i32 %blocks, i32 %width, i64 %threads) {
entry:
  store ptr %frames, ptr @gpu.frames
  store i64 0, ptr @gpu.fault
  br label %block
block:
  %left = phi i32 [%blocks, %entry], [%number, %finished]
  %number = sub i32 %left, 1
  store i32 %number, ptr @gpu.block
  call void @llvm.memset.p0.i64(ptr @gpu.waits, i8 0, i64 %threads, i1 false)
  br label %warp
warp:
  %first = phi i64 [0, %block], [%first, %exchange], [%after, %stopped], [0, %release]
  %after = add i64 %first, 32
  br label %lane
lane:
  %thread = phi i64 [%first, %warp], [%following, %ran]
  store i64 %thread, ptr @gpu.thread
  %handle.at = getelementptr ptr, ptr @gpu.handles, i64 %thread
  %state = call i8 @gpu.common(i64 %thread, i64 1)
  %is.new = icmp eq i8 %state, 0
  br i1 %is.new, label %begin, label %resume
begin:
  %narrow = trunc i64 %thread to i32
  %x = urem i32 %narrow, %width
  %y = udiv i32 %narrow, %width
  store i32 %x, ptr @gpu.x
  store i32 %y, ptr @gpu.y
  %new = call ptr %start(ptr %args)
  store ptr %new, ptr %handle.at
  br label %ran
resume:
  %handle = load ptr, ptr %handle.at
  call void @llvm.coro.resume(ptr %handle)
  br label %ran
ran:
  %following = add i64 %thread, 1
  %more.lanes = icmp ult i64 %following, %after
  br i1 %more.lanes, label %lane, label %met
met:
  %reason = call i8 @gpu.common(i64 %first, i64 32)
  switch i8 %reason, label %stopped [i8 0, label %diverged i8 2, label %exchange]
exchange:
  call ptr @memcpy(ptr @gpu.seen, ptr @gpu.offered, i64 1280)
  br label %warp
stopped:
  %more.warps = icmp ult i64 %after, %threads
  br i1 %more.warps, label %warp, label %gathered
gathered:
  %outcome = call i8 @gpu.common(i64 0, i64 %threads)
  switch i8 %outcome, label %diverged [i8 3, label %release i8 4, label %finished]
release:
  br label %warp
finished:
  %more.blocks = icmp sgt i32 %number, 0
  br i1 %more.blocks, label %block, label %done
done:
  %fault = load i64, ptr @gpu.fault
  ret i64 %fault
diverged:
  ret i64 719
}
