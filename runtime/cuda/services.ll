; What a GPU program's host function calls: device memory, launches, copies and cuBLAS.
;
; Each device has its own copy of this code. The frame's DEVICE word points at a %run. A call that
; fails leaves a status in the frame, with the library's own status as the first value.

; context, DLPack's device, most bytes kept, cuBLAS's handle, set stream, gemm, set workspace, its bytes
%device = type { ptr, i64, i64, ptr, ptr, ptr, ptr, i64 }
%run = type { ptr, ptr, ptr } ; stream, kernels, the stream's id
%block = type { ptr, ptr, i64, i64, ptr } ; next, address, class, capacity, the stream's id

@anyshape_cuda_device = global %device zeroinitializer
@arena.lock = internal global i32 0
@arena.lists = internal global [256 x ptr] zeroinitializer
@arena.kept = internal global i64 0
@blas.lock = internal global i32 0
@blas.f32 = internal constant [2 x float] [float 1.0, float 0.0]
@blas.f64 = internal constant [2 x double] [double 1.0, double 0.0]

declare i32 @cuMemAlloc(ptr, i64)
declare i32 @cuMemFree(ptr)
declare i32 @cuCtxSynchronize()
declare i32 @cuStreamSynchronize(ptr)
declare i32 @cuStreamGetId(ptr, ptr)
declare i32 @cuStreamIsCapturing(ptr, ptr)
declare i32 @cuMemsetD2D8Async(ptr, i64, i8, i64, i64, ptr)
declare i32 @cuMemcpyDtoDAsync(ptr, ptr, i64, ptr)
declare i32 @cuMemcpyDtoHAsync(ptr, ptr, i64, ptr)
declare i32 @cuLaunchKernel(ptr, i32, i32, i32, i32, i32, i32, i32, ptr, ptr, ptr)
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @anyshape_yield()
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)

define internal void @lock(ptr %lock) {
start:
  br label %try
try:
  %held = atomicrmw xchg ptr %lock, i32 1 acquire
  %got = icmp eq i32 %held, 0
  br i1 %got, label %done, label %wait
wait:
  call void @anyshape_yield()
  br label %try
done:
  ret void
}

define internal void @unlock(ptr %lock) {
  store atomic i32 0, ptr %lock release, align 4
  ret void
}

define internal void @fail(ptr %frame, i64 %status, i64 %value) {
  store i64 %status, ptr %frame
  %first = getelementptr i64, ptr %frame, i64 $FIRST
  store i64 %value, ptr %first
  ret void
}

define internal void @check(ptr %frame, i64 %status, i32 %code) {
start:
  %fine = icmp eq i32 %code, 0
  br i1 %fine, label %done, label %failed
failed:
  %wide = zext i32 %code to i64
  call void @fail(ptr %frame, i64 %status, i64 %wide)
  br label %done
done:
  ret void
}

define internal ptr @run.field(ptr %frame, i64 %n) {
  %run.at = getelementptr i64, ptr %frame, i64 $DEVICE
  %run = load ptr, ptr %run.at
  %at = getelementptr ptr, ptr %run, i64 %n
  %field = load ptr, ptr %at
  ret ptr %field
}

; Whether the run may use its stream. A captured graph would outlive the memory that it points at.
; The arena goes by the stream's id, since one handle is a different stream in each thread.
define internal i1 @run.begin(ptr %frame, ptr %run) {
start:
  %state = alloca i32
  store i32 0, ptr %state
  %stream = load ptr, ptr %run
  %asked = call i32 @cuStreamIsCapturing(ptr %stream, ptr %state)
  %capture = load i32, ptr %state
  %captured = icmp ne i32 %capture, 0
  %refusal = select i1 %captured, i32 $CAPTURING, i32 %asked
  %allowed = icmp eq i32 %refusal, 0
  br i1 %allowed, label %identify, label %done
identify:
  %id.at = getelementptr %run, ptr %run, i64 0, i32 2
  %identified = call i32 @cuStreamGetId(ptr %stream, ptr %id.at)
  br label %done
done:
  %code = phi i32 [%refusal, %start], [%identified, %identify]
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %code)
  %fine = icmp eq i32 %code, 0
  ret i1 %fine
}

; Takes off `list` the first block whose word `n` is `wanted`, or gives null.
define internal ptr @block.take(ptr %list, i64 %n, ptr %wanted) {
start:
  br label %look
look:
  %link = phi ptr [%list, %start], [%block, %compare]
  %block = load ptr, ptr %link
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %compare
compare:
  %at = getelementptr ptr, ptr %block, i64 %n
  %word = load ptr, ptr %at
  %same = icmp eq ptr %word, %wanted
  br i1 %same, label %unlink, label %look
unlink:
  %rest = load ptr, ptr %block
  store ptr %rest, ptr %link
  br label %done
done:
  ret ptr %block
}

define internal void @block.push(ptr %list, ptr %block) {
  %rest = load ptr, ptr %list
  store ptr %rest, ptr %block
  store ptr %block, ptr %list
  ret void
}

; Keeps a block for later work on its stream, which is in order after all that used it.
define internal void @block.release(ptr %block) {
  %fields = load %block, ptr %block
  %class = extractvalue %block %fields, 2
  %capacity = extractvalue %block %fields, 3
  %list = getelementptr ptr, ptr @arena.lists, i64 %class
  call void @lock(ptr @arena.lock)
  call void @block.push(ptr %list, ptr %block)
  call void @unlock(ptr @arena.lock)
  atomicrmw add ptr @arena.kept, i64 %capacity monotonic
  ret void
}

; Returns every kept block to the driver, once the work that may still use it is over.
define void @anyshape_cuda_trim(ptr %frame) {
start:
  br label %class
class:
  %n = phi i64 [0, %start], [%after, %next]
  %list = getelementptr ptr, ptr @arena.lists, i64 %n
  call void @lock(ptr @arena.lock)
  %first = load ptr, ptr %list
  store ptr null, ptr %list
  call void @unlock(ptr @arena.lock)
  br label %look
look:
  %block = phi ptr [%first, %class], [%rest, %drop]
  %none = icmp eq ptr %block, null
  br i1 %none, label %next, label %drop
drop:
  %fields = load %block, ptr %block
  %rest = extractvalue %block %fields, 0
  %address = extractvalue %block %fields, 1
  %capacity = extractvalue %block %fields, 3
  %waited = call i32 @cuCtxSynchronize()
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %waited)
  %freed = call i32 @cuMemFree(ptr %address)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %freed)
  atomicrmw sub ptr @arena.kept, i64 %capacity monotonic
  call void @free(ptr %block)
  br label %look
next:
  %after = add i64 %n, 1
  %more = icmp ult i64 %after, 256
  br i1 %more, label %class, label %done
done:
  ret void
}

; Gives memory that the run owns, from four size classes to each power of two.
define ptr @anyshape_cuda_alloc(ptr %frame, i64 %bytes) {
start:
  %result = alloca ptr
  %absurd = icmp ugt i64 %bytes, $MAX_BYTES
  br i1 %absurd, label %short, label %classify
classify:
  %size = call i64 @llvm.umax.i64(i64 %bytes, i64 512)
  %last = sub i64 %size, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 true)
  %scale = sub i64 61, %zeros
  %top = lshr i64 %last, %scale
  %steps = add i64 %top, 1
  %capacity = shl i64 %steps, %scale
  %first = shl i64 %scale, 2
  %class = add i64 %first, %top
  %list = getelementptr ptr, ptr @arena.lists, i64 %class
  %stream = call ptr @run.field(ptr %frame, i64 2)
  call void @lock(ptr @arena.lock)
  %old = call ptr @block.take(ptr %list, i64 4, ptr %stream)
  call void @unlock(ptr @arena.lock)
  %miss = icmp eq ptr %old, null
  br i1 %miss, label %missed, label %reuse
reuse:
  atomicrmw sub ptr @arena.kept, i64 %capacity monotonic
  br label %own
missed:
  %kept = load atomic i64, ptr @arena.kept monotonic, align 8
  %limit = load i64, ptr getelementptr (%device, ptr @anyshape_cuda_device, i64 0, i32 2)
  %stale = icmp ugt i64 %kept, %limit
  br i1 %stale, label %trim, label %create
create:
  %tried = call i32 @cuMemAlloc(ptr %result, i64 %capacity)
  %full = icmp eq i32 %tried, $NO_MEMORY
  br i1 %full, label %trim, label %created
trim:
  call void @anyshape_cuda_trim(ptr %frame)
  %retried = call i32 @cuMemAlloc(ptr %result, i64 %capacity)
  br label %created
created:
  %code = phi i32 [%tried, %create], [%retried, %trim]
  switch i32 %code, label %broken [i32 0, label %record i32 $NO_MEMORY, label %short]
record:
  %new = call ptr @malloc(i64 40)
  %unrecorded = icmp eq ptr %new, null
  br i1 %unrecorded, label %short, label %fill
fill:
  %given = load ptr, ptr %result
  %a = insertvalue %block zeroinitializer, ptr %given, 1
  %b = insertvalue %block %a, i64 %class, 2
  %c = insertvalue %block %b, i64 %capacity, 3
  %d = insertvalue %block %c, ptr %stream, 4
  store %block %d, ptr %new
  br label %own
own:
  %block = phi ptr [%old, %reuse], [%new, %fill]
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  call void @block.push(ptr %live, ptr %block)
  %address.at = getelementptr ptr, ptr %block, i64 1
  %address = load ptr, ptr %address.at
  ret ptr %address
broken:
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %code)
  ret ptr null
short:
  call void @fail(ptr %frame, i64 $OUT_OF_MEMORY, i64 %bytes)
  ret ptr null
}

define internal ptr @block.disown(ptr %frame, ptr %address) {
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  %block = call ptr @block.take(ptr %live, i64 1, ptr %address)
  ret ptr %block
}

define void @anyshape_cuda_free(ptr %frame, ptr %address) {
  %block = call ptr @block.disown(ptr %frame, ptr %address)
  call void @block.release(ptr %block)
  ret void
}

; Frees what a failed run still owns.
define internal void @run.abandon(ptr %frame) {
start:
  %live = getelementptr i64, ptr %frame, i64 $LIVE
  br label %look
look:
  %block = load ptr, ptr %live
  %none = icmp eq ptr %block, null
  br i1 %none, label %done, label %drop
drop:
  %rest = load ptr, ptr %block
  store ptr %rest, ptr %live
  call void @block.release(ptr %block)
  br label %look
done:
  ret void
}

define void @anyshape_cuda_launch(ptr %frame, i64 %number, i64 %blocks, i64 %width, i64 %height, ptr %args) {
start:
  %empty = icmp sle i64 %blocks, 0
  br i1 %empty, label %done, label %launch
launch:
  %stream = call ptr @run.field(ptr %frame, i64 0)
  %kernels = call ptr @run.field(ptr %frame, i64 1)
  %kernel.at = getelementptr ptr, ptr %kernels, i64 %number
  %kernel = load ptr, ptr %kernel.at
  %capped = call i64 @llvm.umin.i64(i64 %blocks, i64 4294967295) ; which the driver refuses
  %grid = trunc i64 %capped to i32
  %x = trunc i64 %width to i32
  %y = trunc i64 %height to i32
  %code = call i32 @cuLaunchKernel(ptr %kernel, i32 %grid, i32 1, i32 1, i32 %x, i32 %y, i32 1, i32 0, ptr %stream, ptr %args, ptr null)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %code)
  br label %done
done:
  ret void
}

define void @anyshape_cuda_copy(ptr %frame, ptr %to, ptr %from, i64 %bytes) {
start:
  %empty = icmp eq i64 %bytes, 0
  br i1 %empty, label %done, label %copy
copy:
  %stream = call ptr @run.field(ptr %frame, i64 0)
  %code = call i32 @cuMemcpyDtoDAsync(ptr %to, ptr %from, i64 %bytes, ptr %stream)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %code)
  br label %done
done:
  ret void
}

; Waits for the stream, and gives the number of `bytes` bytes at `from`.
define i64 @anyshape_cuda_read(ptr %frame, ptr %from, i64 %bytes) {
  %result = alloca i64
  store i64 0, ptr %result
  %stream = call ptr @run.field(ptr %frame, i64 0)
  %copied = call i32 @cuMemcpyDtoHAsync(ptr %result, ptr %from, i64 %bytes, ptr %stream)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %copied)
  %waited = call i32 @cuStreamSynchronize(ptr %stream)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %waited)
  %value = load i64, ptr %result
  ret i64 %value
}

; Zeroes a batch of column-major matrices.
define internal void @blas.clear(ptr %frame, ptr %c, i64 %m, i64 %n, i64 %batch, i64 %lead, i64 %step, i64 %type) {
start:
  %stream = call ptr @run.field(ptr %frame, i64 0)
  %is.half = icmp ugt i64 %type, 1
  %whole = shl i64 4, %type
  %size = select i1 %is.half, i64 2, i64 %whole
  %pitch = mul i64 %lead, %size
  %width = mul i64 %m, %size
  %stride = mul i64 %step, %size
  br label %matrix
matrix:
  %at = phi ptr [%c, %start], [%next, %matrix]
  %left = phi i64 [%batch, %start], [%fewer, %matrix]
  %code = call i32 @cuMemsetD2D8Async(ptr %at, i64 %pitch, i8 0, i64 %width, i64 %n, ptr %stream)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %code)
  %next = getelementptr i8, ptr %at, i64 %stride
  %fewer = sub i64 %left, 1
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %matrix, label %done
done:
  ret void
}

; A batch of column-major products `c = a @ b`. The types are cuBLAS's own numbers.
define void @anyshape_cuda_gemm(ptr %frame, ptr %c, ptr %a, ptr %b, i64 %a.flipped, i64 %b.flipped,
    i64 %m, i64 %n, i64 %k, i64 %batch, i64 %c.lead, i64 %c.step, i64 %a.lead, i64 %a.step,
    i64 %b.lead, i64 %b.step, i64 %c.type, i64 %type, i64 %compute) {
start:
  %side = call i64 @llvm.umin.i64(i64 %m, i64 %n)
  %least = call i64 @llvm.umin.i64(i64 %side, i64 %batch)
  %empty = icmp eq i64 %least, 0
  br i1 %empty, label %done, label %measure
measure:
  %no.terms = icmp eq i64 %k, 0 ; cuBLAS may then leave `c` unwritten
  br i1 %no.terms, label %clear, label %reserve
clear:
  call void @blas.clear(ptr %frame, ptr %c, i64 %m, i64 %n, i64 %batch, i64 %c.lead, i64 %c.step, i64 %c.type)
  br label %done
reserve:
  %device = load %device, ptr @anyshape_cuda_device
  %bytes = extractvalue %device %device, 7
  %workspace = call ptr @anyshape_cuda_alloc(ptr %frame, i64 %bytes)
  %short = icmp eq ptr %workspace, null
  br i1 %short, label %done, label %enter
enter:
  %handle = extractvalue %device %device, 3
  %stream = call ptr @run.field(ptr %frame, i64 0)
  call void @lock(ptr @blas.lock)
  %set = extractvalue %device %device, 4
  %switched = call i32 %set(ptr %handle, ptr %stream)
  %fine = icmp eq i32 %switched, 0
  br i1 %fine, label %lend, label %leave
lend: ; Setting the stream forgets the workspace.
  %set.workspace = extractvalue %device %device, 6
  %lent = call i32 %set.workspace(ptr %handle, ptr %workspace, i64 %bytes)
  %ready = icmp eq i32 %lent, 0
  br i1 %ready, label %multiply, label %leave
multiply:
  %is.double = icmp eq i64 %type, 1
  %one = select i1 %is.double, ptr @blas.f64, ptr @blas.f32
  %zero = select i1 %is.double, ptr getelementptr (double, ptr @blas.f64, i64 1), ptr getelementptr (float, ptr @blas.f32, i64 1)
  %a.op = trunc i64 %a.flipped to i32
  %b.op = trunc i64 %b.flipped to i32
  %out = trunc i64 %c.type to i32
  %in = trunc i64 %type to i32
  %how = trunc i64 %compute to i32
  %gemm = extractvalue %device %device, 5
  %multiplied = call i32 %gemm(ptr %handle, i32 %a.op, i32 %b.op, i64 %m, i64 %n, i64 %k, ptr %one,
      ptr %a, i32 %in, i64 %a.lead, i64 %a.step, ptr %b, i32 %in, i64 %b.lead, i64 %b.step, ptr %zero,
      ptr %c, i32 %out, i64 %c.lead, i64 %c.step, i64 %batch, i32 %how, i32 -1)
  br label %leave
leave:
  %code = phi i32 [%switched, %enter], [%lent, %lend], [%multiplied, %multiply]
  call void @unlock(ptr @blas.lock)
  call void @anyshape_cuda_free(ptr %frame, ptr %workspace)
  call void @check(ptr %frame, i64 $BLAS_FAILED, i32 %code)
  br label %done
done:
  ret void
}
