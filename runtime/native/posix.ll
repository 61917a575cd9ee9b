; The calls to the operating system, on Linux and macOS. `windows.ll` defines the same functions.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i32 @sleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @madvise(ptr, i64, i32)

define i64 @anyshape_nanoseconds() {
  %time = alloca i64, i64 2
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %part.at = getelementptr i64, ptr %time, i64 1
  %part = load i64, ptr %part.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %part
  ret i64 %total
}

; Runs `function` on a new thread that nobody joins, and says whether that started.
; The default stack is too small for the kernels' scratch: 128 KiB on musl, 512 KiB on macOS.
define internal i1 @system.start(ptr %function, ptr %argument) {
start:
  %handle = alloca ptr
  %options = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %options)
  call i32 @pthread_attr_setstacksize(ptr %options, i64 $STACK_BYTES)
  %error = call i32 @pthread_create(ptr %handle, ptr %options, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %options)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %detach, label %done
detach:
  %thread = load ptr, ptr %handle
  call i32 @pthread_detach(ptr %thread)
  br label %done
done:
  ret i1 %started
}

; A mutex and a condition variable have 128 bytes each.
define internal void @system.prepare(ptr %mutex, ptr %cond) {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %cond, ptr null)
  ret void
}

define internal void @system.lock(ptr %mutex) {
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @system.unlock(ptr %mutex) {
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @system.wait(ptr %cond, ptr %mutex) {
  call i32 @pthread_cond_wait(ptr %cond, ptr %mutex)
  ret void
}

define internal void @system.signal(ptr %cond) {
  call i32 @pthread_cond_signal(ptr %cond)
  ret void
}

define internal void @system.yield() {
  call i32 @sched_yield()
  ret void
}

define internal void @system.sleep(i32 %seconds) {
  call i32 @sleep(i32 %seconds)
  ret void
}

; Fresh pages, or null.
define internal ptr @system.map(i64 %bytes) {
  %pages = call ptr @mmap(ptr null, i64 %bytes, i32 $READ_AND_WRITE, i32 $PRIVATE_PAGES, i32 -1, i64 0)
  %failed = icmp eq ptr %pages, inttoptr (i64 -1 to ptr)
  %result = select i1 %failed, ptr null, ptr %pages
  ret ptr %result
}

define internal void @system.unmap(ptr %pages, i64 %bytes) {
  call i32 @munmap(ptr %pages, i64 %bytes)
  ret void
}

define internal void @system.prefer_huge_pages(ptr %pages, i64 %bytes) {
  call i32 @madvise(ptr %pages, i64 %bytes, i32 $HUGE_PAGES)
  ret void
}
