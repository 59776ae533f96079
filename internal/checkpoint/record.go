package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/actors/files"
)

const (
	// RecordKey is the key of a rank's metadata that says how it was split.
	RecordKey = "sluice.shard"
	version   = 1
	// MaxWays is the most ranks.
	MaxWays = 1024
)

// record is the JSON under RecordKey.
type record struct {
	Version int `json:"version"`
	// Run is random, since the headers of two fine-tunes of one model are the same.
	Run  string `json:"run"`
	Rank int    `json:"rank"`
	Ways int    `json:"ways"`
	// Axes has the tensors that were split.
	Axes map[string]int `json:"axes"`
	// Source is what the source had under RecordKey, if it was itself a rank.
	Source *string `json:"source,omitempty"`
}

// addTo returns the source's metadata with r in it.
func (r record) addTo(source map[string]string) map[string]string {
	if earlier, ok := source[RecordKey]; ok {
		r.Source = &earlier
	}
	text, _ := json.Marshal(r) // strings and numbers always encode
	metadata := maps.Clone(source)
	metadata[RecordKey] = string(text)
	return metadata
}

// takeRecord undoes addTo, in place.
func takeRecord(metadata map[string]string) (r record, err error) {
	text, ok := metadata[RecordKey]
	if !ok {
		return r, fmt.Errorf("it was not written by reshard: its metadata has no %q", RecordKey)
	}
	// A later version may have fields of other types, so its number counts before any error.
	switch err := json.Unmarshal([]byte(text), &r); {
	case r.Version > version:
		return r, fmt.Errorf("its shard format has version %d, and this program reads version %d", r.Version, version)
	case err != nil:
		return r, fmt.Errorf("its metadata %q is damaged: %w", RecordKey, err)
	case r.Version != version || r.Run == "" || r.Ways < 1 || r.Ways > MaxWays || r.Rank < 0 || r.Rank >= r.Ways:
		return r, fmt.Errorf("its metadata %q is damaged: it has version %d, run %q and rank %d of %d", RecordKey, r.Version, r.Run, r.Rank, r.Ways)
	}
	delete(metadata, RecordKey)
	if r.Source != nil {
		metadata[RecordKey] = *r.Source
	}
	return r, nil
}

func rankName(rank int) string { return fmt.Sprintf("rank-%d.safetensors", rank) }

// RankPath returns the file of a rank.
func RankPath(dir string, rank int) string { return filepath.Join(dir, rankName(rank)) }

// ranksIn lists the ranks that have a file in dir, in ascending order.
func ranksIn(dir string) (ranks []int, err error) {
	list, err := os.ReadDir(dir)
	for _, entry := range list {
		number := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), "rank-"), ".safetensors")
		if rank, err := strconv.Atoi(number); err == nil && rank >= 0 && entry.Name() == rankName(rank) {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return ranks, err
}

// openRank opens the file of a rank, and takes the record out of its metadata.
func openRank(dir string, rank int) (*files.Input, record, error) {
	path := RankPath(dir, rank)
	in, err := files.Open(path)
	if err != nil {
		return nil, record{}, err
	}
	r, err := takeRecord(in.Metadata)
	if err != nil {
		in.Close()
		return nil, r, fmt.Errorf("%s: %w", path, err)
	}
	return in, r, nil
}

// axis returns the axis on which a tensor is split, or whole.
func (r record) axis(name string) int {
	if axis, ok := r.Axes[name]; ok {
		return axis
	}
	return whole
}
