package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHashesRegularFilesBelowALinkedFolder(t *testing.T) {
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("real/sub", 0o755))
	require.NoError(t, os.WriteFile("real/sub/a b", []byte("abc"), 0o644))
	require.NoError(t, os.WriteFile("real/two\nlines", []byte("abc"), 0o644))
	require.NoError(t, os.Symlink("nowhere", "real/dangling"))
	require.NoError(t, os.Symlink("real", "link"))

	var out strings.Builder
	require.NoError(t, run(t.Context(), "link", &out))
	assert.Equal(t, abc+"  link/sub/a b\n\\"+abc+"  link/two\\nlines\n", out.String())
}

func TestMissingFolder(t *testing.T) {
	err := run(t.Context(), filepath.Join(t.TempDir(), "absent"), io.Discard)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "absent")
}
