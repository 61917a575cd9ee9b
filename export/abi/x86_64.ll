; Two instructions of x86-64.

declare i64 @llvm.x86.xgetbv(i32)
declare void @llvm.x86.sse2.pause()

; CPUID has no intrinsic, and LLVM assembles only for the machine that it runs on. The bytes are:
;   push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
;   mov [r8], eax; mov [r8 + 8], ebx; mov [r8 + 16], ecx; mov [r8 + 24], edx; pop rbx; ret
define x86_64_sysvcc void @x86.cpuid.bytes(i32, i32, ptr) naked noinline optnone nounwind prologue [27 x i8] c"\53\49\89\D0\89\F8\89\F1\0F\A2\41\89\00\41\89\58\08\41\89\48\10\41\89\50\18\5B\C3" {
  unreachable
}

define void @x86.cpuid(i32 %leaf, i32 %subleaf, ptr %registers) {
  call x86_64_sysvcc void @x86.cpuid.bytes(i32 %leaf, i32 %subleaf, ptr %registers)
  ret void
}

define i64 @x86.saved_state() "target-features"="+xsave" {
  %bits = call i64 @llvm.x86.xgetbv(i32 0)
  ret i64 %bits
}
