package ration_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readFiles(t *testing.T, patterns ...string) map[string]string {
	contents := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			contents[path] = strings.ReplaceAll(string(data), "\r\n", "\n")
		}
	}
	return contents
}

func TestCodeInTheDocsComesFromAnExampleOrATest(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var examples string
	for _, code := range readFiles(t, "example_*_test.go", "integration/*_test.go", "contrib/*/*_test.go") {
		examples += squeeze(code)
	}
	for path, page := range readFiles(t, "README.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(page, -1) {
			assert.True(t, strings.Contains(examples, squeeze(block[1])), "%s:\n%s", path, block[1])
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, page := range readFiles(t, "*.md", "docs/*.md") {
		for _, link := range regexp.MustCompile(`(?m)(?:^|\s)\[[^]]+\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(page, -1) {
			assert.NoError(t, errOf(os.Stat(filepath.Join(filepath.Dir(path), link[1]))), path)
		}
	}
}
