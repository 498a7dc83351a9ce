package payload

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/keyferry/keyferry/agent/wire"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/resolve"
	"github.com/keyferry/keyferry/resolve/digest"
	"github.com/keyferry/keyferry/resolve/expr"
)

const (
	receiptFormat = "keyferry/1"
	// maxReceiptSize is what the kubelet keeps of a termination message.
	maxReceiptSize  = 4096
	tagLength       = 4
	fallbackSuffix  = ",fallback"
	issuedSeparator = "+"
)

// A Receipt records what a pod holds, without giving any of it away.
//
// As text it is "keyferry/1 KEY DIGEST[,fallback] TAG:VERSION ... ", each word ending in a space. The kubelet
// shortens the messages of pods with many containers, which can only cost entries at the end.
type Receipt struct {
	KeyID string
	// Digest covers every value, and alone decides whether the pod is current. Issued values are not in its sum, but named after it.
	Digest string
	// Fallback is set when a store was out, so that a last good value stood in.
	Fallback bool
	// Entries has one element for each of the plan's References. They tell which is behind a change.
	Entries []Entry
}

// An Entry is a short digest of what one reference selected, and the store's version of its secret.
type Entry struct{ Tag, Version string }

// Receipt builds the plan and sums it up for the pod with this UID. It names the issued values that the snapshot has been filled with.
func (p *Plan) Receipt(key digest.Key, uid string, snapshot *resolve.Snapshot) (Receipt, error) {
	outline := snapshot.Outline()
	containers, err := p.Build(outline)
	if err != nil {
		return Receipt{}, err
	}
	receipt, words := Receipt{KeyID: key.ID(), Fallback: snapshot.IsStale()}, []string{Digest(key, uid, containers)}
	for _, ref := range p.References() {
		selected, err := outline.Select(ref)
		if errors.Is(err, resolve.ErrBusy) { // Any other failure is in what the build did not need.
			return Receipt{}, err
		}
		receipt.Entries = append(receipt.Entries, Entry{Tag(key, uid, ref, selected), outline.VersionOf(ref)})
		if id := snapshot.VersionOf(ref); snapshot.IsIssued(ref) && id != "" && !slices.Contains(words, id) {
			words = append(words, id)
		}
	}
	receipt.Digest = strings.Join(words, issuedSeparator)
	return receipt, nil
}

// SplitDigest returns the sum in a Receipt's Digest, and the IDs of the issued values.
func SplitDigest(digest string) (sum string, issued []string) {
	words := strings.Split(digest, issuedSeparator)
	return words[0], words[1:]
}

// Digest covers the containers' variables and files.
func Digest(key digest.Key, uid string, containers []wire.Container) string {
	sum := key.New("pod", uid)
	for _, container := range containers {
		if container.Launch != nil {
			digest.AddMap(sum, container.Launch.Env)
		}
		digest.AddMap(sum, container.Files)
		for _, content := range container.Mounted {
			sum.Add(content)
		}
	}
	return sum.Sum()
}

// Tag is that of an Entry, for what the reference selected.
func Tag(key digest.Key, uid string, ref expr.Reference, selected map[string]providers.Bytes) string {
	sum := key.New("reference "+ref.String(), uid)
	digest.AddMap(sum, selected)
	return sum.Sum()[:tagLength]
}

func (r Receipt) String() string {
	text := receiptFormat + " " + r.KeyID + " " + r.Digest
	if r.Fallback {
		text += fallbackSuffix
	}
	text += " "
	for _, entry := range r.Entries {
		word := entry.Tag + ":" + url.QueryEscape(entry.Version) + " "
		if len(text)+len(word) > maxReceiptSize {
			break
		}
		text += word
	}
	return text
}

// ParseReceipt reads a receipt, or as much of one as is left.
func ParseReceipt(text string) (Receipt, bool) {
	words := strings.Split(text, " ")
	words = words[:len(words)-1] // What follows the last space is empty, or cut short.
	if len(words) < 3 || words[0] != receiptFormat {
		return Receipt{}, false
	}
	receipt := Receipt{KeyID: words[1]}
	receipt.Digest, receipt.Fallback = strings.CutSuffix(words[2], fallbackSuffix)
	for _, word := range words[3:] {
		tag, escaped, _ := strings.Cut(word, ":")
		version, err := url.QueryUnescape(escaped)
		if err != nil {
			return Receipt{}, false
		}
		receipt.Entries = append(receipt.Entries, Entry{tag, version})
	}
	return receipt, true
}
