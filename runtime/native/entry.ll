; The Python function through which every executable is called.
;
; Its `self` is an array of words: the program's main, its weights, the threads, the number of
; inputs, the number of outputs, the length of `io` and the type of arrays; then a dtype and a rank
; for each input and output.
; It returns the outputs as a tuple, a failure as the list [status, first, second], or None
; if the arguments are not dense arrays of exactly these dtypes and ranks.

%array = type { [$HEAD x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 } ; -, data, rank, dims, -, -, dtype, flags

@entry.three = internal constant [6 x i8] c"[LLL]\00"
@entry.none = internal constant [1 x i8] zeroinitializer
@entry.main = internal global i32 0

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @PyThread_get_thread_ident()
declare ptr @Py_BuildValue(ptr, ...)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; Takes the low 32 bits of the main thread's identifier, which on Windows has no more.
define void @anyshape_main_thread(i32 %thread) {
  store i32 %thread, ptr @entry.main
  ret void
}

; Lets Python handle its signals every 50 ms, so that Ctrl-C stops a call between kernels.
; Only the main thread handles any, so the others never wait for the GIL.
define void @anyshape_poll(ptr %frame) {
start:
  %polled.at = getelementptr i64, ptr %frame, i64 $POLLED
  %polled = load i64, ptr %polled.at
  %now = call i64 @anyshape_nanoseconds()
  %first = icmp eq i64 %polled, 0
  br i1 %first, label %note, label %wait
wait:
  %waited = sub i64 %now, %polled
  %due = icmp ugt i64 %waited, 50000000
  br i1 %due, label %check, label %done
check:
  %state.at = getelementptr i64, ptr %frame, i64 $PYTHON
  %state = load ptr, ptr %state.at
  %known = icmp ne ptr %state, null
  %before = load i64, ptr %frame
  %running = icmp eq i64 %before, 0
  %thread = call i32 @PyThread_get_thread_ident()
  %main = load i32, ptr @entry.main
  %is.main = icmp eq i32 %thread, %main
  %live = and i1 %known, %running
  %asks = and i1 %live, %is.main
  br i1 %asks, label %ask, label %note
ask:
  call void @PyEval_RestoreThread(ptr %state)
  %error = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %error, 0
  %status = select i1 %raised, i64 $INTERRUPTED, i64 0
  store i64 %status, ptr %frame
  br label %note
note:
  store i64 %now, ptr %polled.at
  br label %done
done:
  ret void
}

define internal void @entry.collect(ptr %capsule) {
  %buffer = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @memory.release(ptr %buffer)
  ret void
}

; Copies an input's address and dims to `io`, and gives the place after them, or null.
define internal ptr @entry.input(ptr %object, ptr %class, ptr %spec, ptr %io) {
start:
  %body = getelementptr %array, ptr %object, i64 0, i32 1
  %type.at = getelementptr ptr, ptr %body, i64 -1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %class
  br i1 %is.array, label %check, label %refuse
check:
  %dtype = load ptr, ptr %spec
  %rank.at = getelementptr i64, ptr %spec, i64 1
  %rank = load i64, ptr %rank.at
  %its.dtype.at = getelementptr %array, ptr %object, i64 0, i32 6
  %its.dtype = load ptr, ptr %its.dtype.at
  %its.rank.at = getelementptr %array, ptr %object, i64 0, i32 2
  %its.rank = load i32, ptr %its.rank.at
  %flags.at = getelementptr %array, ptr %object, i64 0, i32 7
  %flags = load i32, ptr %flags.at
  %wide = zext i32 %its.rank to i64
  %layout = and i32 %flags, $DENSE
  %same.dtype = icmp eq ptr %dtype, %its.dtype
  %same.rank = icmp eq i64 %rank, %wide
  %dense = icmp eq i32 %layout, $DENSE
  %same = and i1 %same.dtype, %same.rank
  %fits = and i1 %same, %dense
  br i1 %fits, label %copy, label %refuse
copy:
  %data = load ptr, ptr %body
  store ptr %data, ptr %io
  %dims.at = getelementptr %array, ptr %object, i64 0, i32 3
  %dims = load ptr, ptr %dims.at
  %place = getelementptr i64, ptr %io, i64 1
  %bytes = shl i64 %rank, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %dims, i64 %bytes, i1 false)
  %after = getelementptr i64, ptr %place, i64 %rank
  ret ptr %after
refuse:
  ret ptr null
}

; An array over an output's buffer, which is recycled when its last view dies.
define internal ptr @entry.output(ptr %class, ptr %dtype, i64 %rank, ptr %io) {
start:
  %buffer = load ptr, ptr %io
  %dims = getelementptr i64, ptr %io, i64 1
  %capsule = call ptr @PyCapsule_New(ptr %buffer, ptr null, ptr @entry.collect)
  %no.capsule = icmp eq ptr %capsule, null
  br i1 %no.capsule, label %fail, label %wrap
wrap:
  call void @memory.disown(ptr %buffer)
  call void @Py_IncRef(ptr %dtype)
  %narrow = trunc i64 %rank to i32
  %result = call ptr @PyArray_NewFromDescr(ptr %class, ptr %dtype, i32 %narrow, ptr %dims, ptr null, ptr %buffer, i32 $WRITABLE, ptr null)
  %no.array = icmp eq ptr %result, null
  br i1 %no.array, label %fail, label %own
own:
  call i32 @PyArray_SetBaseObject(ptr %result, ptr %capsule)
  ret ptr %result
fail:
  call void @Py_DecRef(ptr %capsule)
  ret ptr null
}

define ptr @anyshape_call(ptr %self, ptr %args, i64 %given) {
start:
  %frame = alloca [$WORDS x i64]
  %table.at = getelementptr %array, ptr %self, i64 0, i32 1
  %table = load ptr, ptr %table.at
  %head = load { ptr, ptr, i64, i64, i64, i64 }, ptr %table
  %main = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 0
  %weights = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 1
  %threads = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 2
  %inputs = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 3
  %outputs = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 4
  %words = extractvalue { ptr, ptr, i64, i64, i64, i64 } %head, 5
  %io = alloca i64, i64 %words
  %class.at = getelementptr i64, ptr %table, i64 6
  %class = load ptr, ptr %class.at
  %specs = getelementptr i64, ptr %table, i64 7
  %complete = icmp eq i64 %given, %inputs
  br i1 %complete, label %inputs.loop, label %refuse
inputs.loop:
  %n = phi i64 [0, %start], [%n.next, %input]
  %place = phi ptr [%io, %start], [%place.next, %input]
  %spec = getelementptr [2 x i64], ptr %specs, i64 %n
  %read = icmp eq i64 %n, %inputs
  br i1 %read, label %run, label %input
input:
  %object.at = getelementptr ptr, ptr %args, i64 %n
  %object = load ptr, ptr %object.at
  %place.next = call ptr @entry.input(ptr %object, ptr %class, ptr %spec, ptr %place)
  %n.next = add i64 %n, 1
  %unfit = icmp eq ptr %place.next, null
  br i1 %unfit, label %refuse, label %inputs.loop
refuse:
  %none = call ptr (ptr, ...) @Py_BuildValue(ptr @entry.none)
  ret ptr %none
run:
  store [$WORDS x i64] zeroinitializer, ptr %frame
  %threads.at = getelementptr i64, ptr %frame, i64 $THREADS
  store i64 %threads, ptr %threads.at
  %state = call ptr @PyEval_SaveThread()
  %state.at = getelementptr i64, ptr %frame, i64 $PYTHON
  store ptr %state, ptr %state.at
  call void %main(ptr %frame, ptr %weights, ptr %io)
  call void @PyEval_RestoreThread(ptr %state)
  %status = load i64, ptr %frame
  switch i64 %status, label %failed [i64 0, label %finished i64 $INTERRUPTED, label %raise]
failed:
  call void @anyshape_abandon(ptr %frame)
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
  %dtype.at = getelementptr [2 x i64], ptr %spec, i64 %k
  %dtype = load ptr, ptr %dtype.at
  %rank.at = getelementptr i64, ptr %dtype.at, i64 1
  %rank = load i64, ptr %rank.at
  %result = call ptr @entry.output(ptr %class, ptr %dtype, i64 %rank, ptr %from)
  %no.result = icmp eq ptr %result, null
  br i1 %no.result, label %drop, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %k, ptr %result)
  %k.next = add i64 %k, 1
  %length = add i64 %rank, 1
  %from.next = getelementptr i64, ptr %from, i64 %length
  br label %outputs.loop
done:
  call void @anyshape_abandon(ptr %frame)
  ret ptr %tuple
drop:
  call void @Py_DecRef(ptr %tuple)
  br label %raise
raise:
  call void @anyshape_abandon(ptr %frame)
  ret ptr null
}
