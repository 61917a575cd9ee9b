; The Python function through which every GPU program is called, on a stream and DLPack capsules.
;
; Its `self` is a capsule of words: the program's main, its weights, its kernels, the number of
; inputs, the number of outputs and the length of `io`; then a DLPack type and a rank for each input
; and output. It returns a tuple of capsules, a failure as the list [status, first, second], or None
; if the arguments are not dense, aligned tensors of these types and ranks on this device.

; data, device, rank, type, dims, strides, offset, block, deleter
%tensor = type { ptr, i64, i32, i32, ptr, ptr, i64, ptr, ptr }

@entry.three = internal constant [6 x i8] c"[LLL]\00"
@entry.none = internal constant [1 x i8] zeroinitializer
@entry.name = internal constant [9 x i8] c"dltensor\00"

declare i32 @cuCtxPushCurrent(ptr)
declare i32 @cuCtxPopCurrent(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyErr_NoMemory()
declare ptr @Py_BuildValue(ptr, ...)
declare void @Py_DecRef(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare i32 @PyCapsule_IsValid(ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define internal void @entry.delete(ptr %tensor) {
  %block.at = getelementptr %tensor, ptr %tensor, i64 0, i32 7
  %block = load ptr, ptr %block.at
  call void @block.release(ptr %block)
  call void @free(ptr %tensor)
  ret void
}

; Whoever takes the tensor renames its capsule, and calls the deleter later.
define internal void @entry.collect(ptr %capsule) {
start:
  %valid = call i32 @PyCapsule_IsValid(ptr %capsule, ptr @entry.name)
  %taken = icmp eq i32 %valid, 0
  br i1 %taken, label %done, label %delete
delete:
  %tensor = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr @entry.name)
  call void @entry.delete(ptr %tensor)
  br label %done
done:
  ret void
}

; Copies an input's address and dims to `io`, and gives the place after them, or null.
define internal ptr @entry.input(ptr %capsule, ptr %spec, ptr %io) {
start:
  %valid = call i32 @PyCapsule_IsValid(ptr %capsule, ptr @entry.name)
  %other = icmp eq i32 %valid, 0
  br i1 %other, label %refuse, label %check
check:
  %pointer = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr @entry.name)
  %tensor = load %tensor, ptr %pointer
  %base = extractvalue %tensor %tensor, 0
  %device = extractvalue %tensor %tensor, 1
  %narrow = extractvalue %tensor %tensor, 2
  %type = extractvalue %tensor %tensor, 3
  %dims = extractvalue %tensor %tensor, 4
  %strides = extractvalue %tensor %tensor, 5
  %offset = extractvalue %tensor %tensor, 6
  %data = getelementptr i8, ptr %base, i64 %offset
  store ptr %data, ptr %io
  %own = load i64, ptr getelementptr (%device, ptr @anyshape_cuda_device, i64 0, i32 1)
  %wanted = load { i64, i64 }, ptr %spec
  %wanted.type = extractvalue { i64, i64 } %wanted, 0
  %wanted.rank = extractvalue { i64, i64 } %wanted, 1
  %rank = zext i32 %narrow to i64
  %wide = zext i32 %type to i64
  %address = ptrtoint ptr %data to i64
  %astray = and i64 %address, 15
  %a = xor i64 %device, %own
  %b = xor i64 %wide, %wanted.type
  %c = xor i64 %rank, %wanted.rank
  %ab = or i64 %a, %b
  %abc = or i64 %ab, %c
  %faults = or i64 %abc, %astray
  %fits = icmp eq i64 %faults, 0
  br i1 %fits, label %axes, label %refuse
axes:
  %left = phi i64 [%rank, %check], [%axis, %copy], [%axis, %compare]
  %dense = phi i64 [1, %check], [%outer, %copy], [%outer, %compare]
  %even = phi i1 [true, %check], [%even, %copy], [%still, %compare]
  %over = icmp eq i64 %left, 0
  br i1 %over, label %decide, label %copy
copy:
  %axis = sub i64 %left, 1
  %dim.at = getelementptr i64, ptr %dims, i64 %axis
  %dim = load i64, ptr %dim.at
  %place = getelementptr i64, ptr %io, i64 %left
  store i64 %dim, ptr %place
  %outer = mul i64 %dense, %dim
  %implied = icmp eq ptr %strides, null
  %single = icmp eq i64 %dim, 1
  %moot = or i1 %implied, %single
  br i1 %moot, label %axes, label %compare
compare:
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %right = icmp eq i64 %stride, %dense
  %still = and i1 %even, %right
  br label %axes
decide:
  %empty = icmp eq i64 %dense, 0
  %usable = or i1 %even, %empty
  %length = add i64 %rank, 1
  %after = getelementptr i64, ptr %io, i64 %length
  %result = select i1 %usable, ptr %after, ptr null
  ret ptr %result
refuse:
  ret ptr null
}

; A capsule that owns the output at `io`, whose block is recycled when its taker is done with it.
define internal ptr @entry.output(ptr %frame, i64 %type, i64 %rank, ptr %io) {
start:
  %bytes = shl i64 %rank, 3
  %size = add i64 %bytes, 64
  %pointer = call ptr @malloc(i64 %size)
  %none = icmp eq ptr %pointer, null
  br i1 %none, label %short, label %fill
fill:
  %data = load ptr, ptr %io
  %block = call ptr @block.disown(ptr %frame, ptr %data)
  %given = getelementptr i64, ptr %io, i64 1
  %dims = getelementptr %tensor, ptr %pointer, i64 1
  call void @llvm.memcpy.p0.p0.i64(ptr %dims, ptr %given, i64 %bytes, i1 false)
  %device = load i64, ptr getelementptr (%device, ptr @anyshape_cuda_device, i64 0, i32 1)
  %narrow.rank = trunc i64 %rank to i32
  %narrow.type = trunc i64 %type to i32
  %a = insertvalue %tensor zeroinitializer, ptr %data, 0
  %b = insertvalue %tensor %a, i64 %device, 1
  %c = insertvalue %tensor %b, i32 %narrow.rank, 2
  %d = insertvalue %tensor %c, i32 %narrow.type, 3
  %e = insertvalue %tensor %d, ptr %dims, 4
  %f = insertvalue %tensor %e, ptr %block, 7
  %g = insertvalue %tensor %f, ptr @entry.delete, 8
  store %tensor %g, ptr %pointer
  %capsule = call ptr @PyCapsule_New(ptr %pointer, ptr @entry.name, ptr @entry.collect)
  %failed = icmp eq ptr %capsule, null
  br i1 %failed, label %undo, label %done
undo:
  call void @entry.delete(ptr %pointer)
  br label %done
done:
  ret ptr %capsule
short:
  %raised = call ptr @PyErr_NoMemory()
  ret ptr %raised
}

; The main of a program that takes nothing and gives one uninitialised tensor. Its `weights` are the
; tensor's bytes, its rank and its dims.
define void @anyshape_cuda_blank(ptr %frame, ptr %about, ptr %io) {
  %sizes = load { i64, i64 }, ptr %about
  %bytes = extractvalue { i64, i64 } %sizes, 0
  %rank = extractvalue { i64, i64 } %sizes, 1
  %data = call ptr @anyshape_cuda_alloc(ptr %frame, i64 %bytes)
  store ptr %data, ptr %io
  %from = getelementptr i64, ptr %about, i64 2
  %to = getelementptr i64, ptr %io, i64 1
  %length = shl i64 %rank, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %length, i1 false)
  ret void
}

define ptr @anyshape_cuda_call(ptr %self, ptr %args, i64 %given) {
start:
  %frame = alloca [$WORDS x i64]
  %run = alloca %run
  %popped = alloca ptr
  %table = call ptr @PyCapsule_GetPointer(ptr %self, ptr null)
  %head = load { ptr, ptr, ptr, i64, i64, i64 }, ptr %table
  %main = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 0
  %weights = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 1
  %kernels = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 2
  %inputs = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 3
  %outputs = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 4
  %words = extractvalue { ptr, ptr, ptr, i64, i64, i64 } %head, 5
  %io = alloca i64, i64 %words
  %specs = getelementptr i64, ptr %table, i64 6
  %capsules = sub i64 %given, 1
  %complete = icmp eq i64 %capsules, %inputs
  br i1 %complete, label %inputs.loop, label %refuse
inputs.loop:
  %n = phi i64 [0, %start], [%n.next, %input]
  %place = phi ptr [%io, %start], [%place.next, %input]
  %spec = getelementptr [2 x i64], ptr %specs, i64 %n
  %read = icmp eq i64 %n, %inputs
  br i1 %read, label %enter, label %input
input:
  %n.next = add i64 %n, 1
  %object.at = getelementptr ptr, ptr %args, i64 %n.next
  %object = load ptr, ptr %object.at
  %place.next = call ptr @entry.input(ptr %object, ptr %spec, ptr %place)
  %unfit = icmp eq ptr %place.next, null
  br i1 %unfit, label %refuse, label %inputs.loop
refuse:
  %none = call ptr (ptr, ...) @Py_BuildValue(ptr @entry.none)
  ret ptr %none
enter:
  %number = load ptr, ptr %args
  %stream = call ptr @PyLong_AsVoidPtr(ptr %number)
  %half = insertvalue %run zeroinitializer, ptr %stream, 0
  %whole = insertvalue %run %half, ptr %kernels, 1
  store %run %whole, ptr %run
  store [$WORDS x i64] zeroinitializer, ptr %frame
  %run.at = getelementptr i64, ptr %frame, i64 $DEVICE
  store ptr %run, ptr %run.at
  %context = load ptr, ptr @anyshape_cuda_device
  %pushed = call i32 @cuCtxPushCurrent(ptr %context)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %pushed)
  %inside = icmp eq i32 %pushed, 0
  br i1 %inside, label %begin, label %failed
begin:
  %allowed = call i1 @run.begin(ptr %frame, ptr %run)
  br i1 %allowed, label %work, label %leave
work:
  %state = call ptr @PyEval_SaveThread()
  %state.at = getelementptr i64, ptr %frame, i64 $CLIENT
  store ptr %state, ptr %state.at
  call void %main(ptr %frame, ptr %weights, ptr %io)
  call void @PyEval_RestoreThread(ptr %state)
  br label %leave
leave:
  %left = call i32 @cuCtxPopCurrent(ptr %popped)
  call void @check(ptr %frame, i64 $DRIVER_FAILED, i32 %left)
  %outcome = load i64, ptr %frame
  switch i64 %outcome, label %failed [i64 0, label %finished i64 $INTERRUPTED, label %raise]
failed:
  call void @run.abandon(ptr %frame)
  %status = load i64, ptr %frame
  %first.at = getelementptr i64, ptr %frame, i64 $FIRST
  %first = load i64, ptr %first.at
  %second.at = getelementptr i64, ptr %frame, i64 $SECOND
  %second = load i64, ptr %second.at
  %report = call ptr (ptr, ...) @Py_BuildValue(ptr @entry.three, i64 %status, i64 %first, i64 %second)
  ret ptr %report
finished:
  %tuple = call ptr @PyTuple_New(i64 %outputs)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %raise, label %outputs.loop
outputs.loop:
  %k = phi i64 [0, %finished], [%k.next, %keep]
  %from = phi ptr [%place, %finished], [%from.next, %keep]
  %written = icmp eq i64 %k, %outputs
  br i1 %written, label %done, label %output
output:
  %type.at = getelementptr [2 x i64], ptr %spec, i64 %k
  %type = load i64, ptr %type.at
  %rank.at = getelementptr i64, ptr %type.at, i64 1
  %rank = load i64, ptr %rank.at
  %result = call ptr @entry.output(ptr %frame, i64 %type, i64 %rank, ptr %from)
  %no.result = icmp eq ptr %result, null
  br i1 %no.result, label %drop, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %k, ptr %result)
  %k.next = add i64 %k, 1
  %length = add i64 %rank, 1
  %from.next = getelementptr i64, ptr %from, i64 %length
  br label %outputs.loop
done:
  ret ptr %tuple
drop:
  call void @Py_DecRef(ptr %tuple)
  br label %raise
raise:
  call void @run.abandon(ptr %frame)
  ret ptr null
}
