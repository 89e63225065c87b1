// Command files prints the SHA-256 of every regular file below a folder, in sha256sum's format.
//
//	go run ./examples/files [DIR]
package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/ration/ration"
	"github.com/ration/ration/examples/internal/progress"
)

// openFiles is enough to keep a disk busy, and well under any descriptor limit.
const openFiles = 16

func main() {
	log.SetFlags(0)
	log.SetPrefix("files: ")
	flag.Usage = func() { log.Print("usage: files [DIR]") }
	if flag.Parse(); flag.NArg() > 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), cmp.Or(flag.Arg(0), "."), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, out io.Writer) error {
	paths, err := regularFiles(dir)
	if err != nil {
		return err
	}
	bar := progress.New("hashing", len(paths))
	var tasks []ration.Func[[]byte]
	for _, path := range paths {
		tasks = append(tasks, func(context.Context) ([]byte, error) {
			defer bar.Step()
			return hash(path)
		})
	}
	sums, err := ration.All(ctx, tasks, openFiles)
	bar.Clear()

	buffered := bufio.NewWriter(out)
	for i, sum := range sums {
		if sum != nil { // what was hashed before a failure is still worth having
			buffered.WriteString(line(sum, paths[i]))
		}
	}
	return errors.Join(err, buffered.Flush())
}

func regularFiles(dir string) (paths []string, err error) {
	// The trailing separator follows dir itself if it is a link, and makes a plain file an error.
	err = filepath.WalkDir(dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	})
	return paths, err
}

func hash(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	digest := sha256.New()
	if _, err := io.Copy(digest, file); err != nil {
		return nil, err
	}
	return digest.Sum(nil), nil
}

var escapes = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

// line starts with a backslash if the name needed escaping, as sha256sum's do.
func line(sum []byte, path string) string {
	if escaped := escapes.Replace(path); escaped != path {
		return fmt.Sprintf("\\%x  %s\n", sum, escaped)
	}
	return fmt.Sprintf("%x  %s\n", sum, path)
}
