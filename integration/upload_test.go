package integration

import (
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// expectUpload answers with status, and fails the test unless the request's body is want.
func expectUpload(t *testing.T, want []byte, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		got, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, len(want), len(got))
		assert.Equal(t, sha256.Sum256(want), sha256.Sum256(got))
		w.WriteHeader(status)
	}
}
