; What `abi/language.py` has no words for.

; The length of this thread's message, and its text. In Python, the GIL guards one for all threads.
@glue.message = internal $PER_THREAD global [1024 x i64] zeroinitializer, align 8
@glue.client = internal global i64 0, align 8
@shared.models = internal global i64 0, align 8
@shared.watches_forks = internal global i64 0, align 8

declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.umax.i64(i64, i64)

define void @glue.move(ptr %target, ptr %source, i64 %bytes) alwaysinline {
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret void
}

define void @glue.clear(ptr %memory, i64 %bytes) alwaysinline {
  call void @llvm.memset.p0.i64(ptr %memory, i8 0, i64 %bytes, i1 false)
  ret void
}

define i64 @glue.add(ptr %word, i64 %amount) alwaysinline {
  %old = atomicrmw add ptr %word, i64 %amount acq_rel
  ret i64 %old
}

define i64 @glue.swap(ptr %word, i64 %value) alwaysinline {
  %old = atomicrmw xchg ptr %word, i64 %value acq_rel
  ret i64 %old
}

define void @glue.enter(ptr %main, ptr %frame, ptr %weights, ptr %io) alwaysinline {
  call void %main(ptr %frame, ptr %weights, ptr %io)
  ret void
}
