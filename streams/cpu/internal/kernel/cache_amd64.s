//go:build !purego

#include "textflag.h"

// func Fence()
TEXT ·Fence(SB), NOSPLIT, $0-0
	SFENCE
	RET

// func Prefetch(offsets []int, base uintptr)
TEXT ·Prefetch(SB), NOSPLIT, $0-32
	MOVQ offsets_base+0(FP), SI
	MOVQ offsets_len+8(FP), CX
	MOVQ base+24(FP), DX
	JMP  test

next:
	MOVQ       (SI), AX
	PREFETCHT1 (DX)(AX*1)
	ADDQ       $8, SI

test:
	DECQ CX
	JGE  next
	RET

// func Rebase(out, offsets []int, base uintptr)
TEXT ·Rebase(SB), NOSPLIT, $0-56
	MOVQ         out_base+0(FP), DI
	MOVQ         offsets_base+24(FP), SI
	MOVQ         offsets_len+32(FP), CX
	MOVQ         base+48(FP), AX
	VMOVQ        AX, X0
	VPBROADCASTQ X0, Y0
	XORL         AX, AX
	JMP          test

next:
	VPADDQ  (SI)(AX*8), Y0, Y1
	VMOVDQU Y1, (DI)(AX*8)
	ADDQ    $4, AX

test:
	CMPQ AX, CX
	JLT  next
	VZEROUPPER
	RET
