package record

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func second(n int) metav1.Time { return metav1.NewTime(start.Add(time.Duration(n) * time.Second)) }

func TestAnEditBeginsWhenItsKeyWasWritten(t *testing.T) {
	wrote := func(at int, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Time: new(second(at)), FieldsV1: metav1.NewFieldsV1(fields)}
	}
	written := map[string][]byte{"kept": {1}, "patched": {1}, "removed": {1}}
	found := &corev1.Secret{Data: map[string][]byte{"kept": {1}, "patched": {2}, "theirs": {2}}}
	for _, fields := range []string{`{"f:data": {"f:patched": {}}}`, `{"f:stringData": {"f:patched": {}}}`} {
		found.ManagedFields = []metav1.ManagedFieldsEntry{wrote(1, `{"f:data": {"f:kept": {}, "f:patched": {}}}`), wrote(5, fields), wrote(7, `{"f:data": {"f:theirs": {}}}`), {}}
		assert.Equal(t, []Edit{{Overwritten, []string{"patched"}, second(5), second(10)}, {Removed, []string{"removed"}, second(8), second(10)}},
			Edits(written, found, second(8).Time, second(9).Time))
		assert.Equal(t, []Edit{{Overwritten, []string{"patched"}, second(5), second(10)}, {Removed, []string{"removed"}, metav1.Time{}, second(10)}},
			Edits(written, found, time.Time{}, second(9).Time))
	}
	assert.Equal(t, second(3), Edits(written, found, second(3).Time, second(9).Time)[0].From, "a manager's time is that of its last write")
	assert.Equal(t, []Edit{{Deleted, nil, second(8), second(10)}}, Edits(written, nil, second(8).Time, second(9).Time))
	assert.Empty(t, Edits(written, &corev1.Secret{Data: written}, second(8).Time, second(9).Time))
}

func TestAFightIsOneEditAndOnlyTheLatestAreKept(t *testing.T) {
	var r Record
	for i := range 100 {
		r = r.After([]Edit{{Deleted, nil, second(i), second(i + 1)}})
	}
	assert.Equal(t, []Edit{{Deleted, nil, second(0), second(100)}}, r.Edits)

	written := map[string][]byte{}
	for i := range 100 {
		written[fmt.Sprint(i)] = nil
		r = r.After(Edits(written, &corev1.Secret{}, second(200+5*i).Time, second(200+5*i).Time))
	}
	require.Len(t, r.Edits, maxEdits)
	assert.Equal(t, Edit{Removed, nil, second(695), second(696)}, r.Edits[maxEdits-1])
}
