//go:build !purego

#include "textflag.h"

// func moveString(dst, src unsafe.Pointer, n int)
TEXT ·moveString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP; MOVSB
	RET

// func storeString(dst unsafe.Pointer, n int, value byte)
TEXT ·storeString(SB), NOSPLIT, $0-17
	MOVQ    dst+0(FP), DI
	MOVQ    n+8(FP), CX
	MOVBLZX value+16(FP), AX
	REP; STOSB
	RET
