; On AArch64, the system knows the instruction sets.

declare void @llvm.aarch64.hint(i32)

define i64 @system.has(i64 %feature) {
  %has = call i64 @system.arm_has(i64 %feature)
  ret i64 %has
}
