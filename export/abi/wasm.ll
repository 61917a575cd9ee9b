; WebAssembly has one thread, one linear memory and no C library.

@wasm.heap = internal global [2 x i64] zeroinitializer, align 8

declare i64 @wasm.random() "wasm-import-module"="host" "wasm-import-name"="random"
declare i32 @llvm.wasm.memory.size.i32(i32)
declare i32 @llvm.wasm.memory.grow.i32(i32, i32)

define i32 @wasm.pages() {
  %pages = call i32 @llvm.wasm.memory.size.i32(i32 0)
  ret i32 %pages
}

define i32 @wasm.grow(i32 %pages) {
  %old = call i32 @llvm.wasm.memory.grow.i32(i32 0, i32 %pages)
  ret i32 %old
}

define i1 @system.start(ptr %function, ptr %argument) {
  ret i1 false
}

define void @anyshape_parallel(ptr %frame, ptr %task, ptr %context, i64 %total, i64 %grain) {
  %some = icmp sgt i64 %total, 0
  br i1 %some, label %run, label %done
run:
  call void %task(ptr %context, i64 0, i64 %total, i64 0)
  br label %done
done:
  ret void
}

; LLVM calls this for a product that is checked for overflow. It is the schoolbook method.
define i128 @__multi3(i128 %a, i128 %b) {
  %a.low = trunc i128 %a to i64
  %b.low = trunc i128 %b to i64
  %a.top = lshr i128 %a, 64
  %b.top = lshr i128 %b, 64
  %a.high = trunc i128 %a.top to i64
  %b.high = trunc i128 %b.top to i64
  %low = mul i64 %a.low, %b.low
  %carried = call i64 @wasm.high_product(i64 %a.low, i64 %b.low)
  %left = mul i64 %a.high, %b.low
  %right = mul i64 %a.low, %b.high
  %crossed = add i64 %left, %right
  %high = add i64 %carried, %crossed
  %wide.low = zext i64 %low to i128
  %wide.high = zext i64 %high to i128
  %shifted = shl i128 %wide.high, 64
  %product = or i128 %shifted, %wide.low
  ret i128 %product
}
