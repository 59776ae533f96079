module github.com/sluice/sluice/streams/cuda/internal/ptxgen

go 1.26.0
