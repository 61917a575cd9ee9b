; The functions of `posix.ll`, on Windows.

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @SwitchToThread()
declare void @Sleep(i32)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare ptr @VirtualAlloc(ptr, i64, i32, i32)
declare i32 @VirtualFree(ptr, i64, i32)

; Whole seconds are converted apart from the rest, so that no product overflows.
define i64 @anyshape_nanoseconds() {
  %word = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %word)
  %rate = load i64, ptr %word
  call i32 @QueryPerformanceCounter(ptr %word)
  %ticks = load i64, ptr %word
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %rest, 1000000000
  %part = udiv i64 %scaled, %rate
  %total = add i64 %whole, %part
  ret i64 %total
}

; The flag makes the stack's size a reservation.
define internal i1 @system.start(ptr %function, ptr %argument) {
start:
  %thread = call ptr @CreateThread(ptr null, i64 $STACK_BYTES, ptr %function, ptr %argument, i32 65536, ptr null)
  %started = icmp ne ptr %thread, null
  br i1 %started, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %thread)
  br label %done
done:
  ret i1 %started
}

define internal void @system.prepare(ptr %mutex, ptr %cond) {
  call void @InitializeSRWLock(ptr %mutex)
  call void @InitializeConditionVariable(ptr %cond)
  ret void
}

define internal void @system.lock(ptr %mutex) {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @system.unlock(ptr %mutex) {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @system.wait(ptr %cond, ptr %mutex) {
  call i32 @SleepConditionVariableSRW(ptr %cond, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @system.signal(ptr %cond) {
  call void @WakeConditionVariable(ptr %cond)
  ret void
}

define internal void @system.yield() {
  call i32 @SwitchToThread()
  ret void
}

define internal void @system.sleep(i32 %seconds) {
  %milliseconds = mul i32 %seconds, 1000
  call void @Sleep(i32 %milliseconds)
  ret void
}

; MEM_COMMIT | MEM_RESERVE, and PAGE_READWRITE.
define internal ptr @system.map(i64 %bytes) {
  %pages = call ptr @VirtualAlloc(ptr null, i64 %bytes, i32 12288, i32 4)
  ret ptr %pages
}

; MEM_RELEASE.
define internal void @system.unmap(ptr %pages, i64 %bytes) {
  call i32 @VirtualFree(ptr %pages, i64 0, i32 32768)
  ret void
}

; Large pages need a privilege that users lack.
define internal void @system.prefer_huge_pages(ptr %pages, i64 %bytes) {
  ret void
}
