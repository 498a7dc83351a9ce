//go:build integration

package soak

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// logs are the node's log files of some pods. They are kept open, since the kubelet deletes those of a killed replica.
type logs struct {
	patterns []string
	files    map[string]*logFile
}

type logFile struct {
	*os.File
	unread []byte
}

// follow adds the pods whose NAMESPACE_NAME has a prefix.
func (l *logs) follow(prefix string) {
	l.patterns = append(l.patterns, "/var/log/pods/"+prefix+"*/*/*.log")
}

func (l *logs) readNew(t *testing.T, readers ...func(line []byte)) {
	t.Helper()
	var paths []string
	for _, pattern := range l.patterns {
		matches, err := filepath.Glob(pattern)
		require.NoError(t, err)
		paths = append(paths, matches...)
	}
	for _, path := range paths {
		if l.files[path] != nil {
			continue
		}
		if file, err := os.Open(path); !os.IsNotExist(err) {
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, file.Close()) })
			l.files[path] = &logFile{File: file}
		}
	}
	for _, file := range l.files {
		more, err := io.ReadAll(file)
		require.NoError(t, err)
		text := slices.Concat(file.unread, more)
		end := bytes.LastIndexByte(text, '\n') + 1
		for line := range bytes.Lines(text[:end]) {
			// The runtime puts a time, a stream and a flag first.
			for _, saw := range readers {
				saw(bytes.SplitN(line, []byte(" "), 4)[3])
			}
		}
		file.unread = text[end:]
	}
}
