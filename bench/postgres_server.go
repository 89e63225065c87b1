package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// poolSize is high so that the pool is not itself the limit.
	poolSize = 400
	// warmConnections are opened ahead, so that no limiter takes connecting for a slow query.
	warmConnections = 32
	// postgresPatience bounds each wait for the server to start or fall idle.
	postgresPatience = 20 * time.Second
)

// A postgres is a running server with its data in a temporary directory.
type postgres struct {
	dir, url string
	cmd      *exec.Cmd
	admin    *pgx.Conn
}

func startPostgres(ctx context.Context) *postgres {
	programs := get(filepath.Glob("/usr/lib/postgresql/*/bin/postgres"))
	if len(programs) == 0 {
		log.Fatal("the postgres suite needs PostgreSQL (on Debian: apt-get install postgresql)")
	}
	bin := filepath.Dir(programs[len(programs)-1])

	p := &postgres{dir: get(os.MkdirTemp("", "ration-postgres"))}
	defer func() {
		if p.admin == nil { // it did not start
			p.stop()
		}
	}()
	owner := giveAwayIfRoot(p.dir)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(bin, name), args...)
		cmd.Dir, cmd.Stderr, cmd.SysProcAttr = p.dir, os.Stderr, &syscall.SysProcAttr{Credential: owner}
		return cmd
	}
	check(command("initdb", "-D", p.dir, "--username=bench", "--auth=trust", "--no-locale", "--no-sync").Run())

	free := get(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	check(free.Close())
	p.url = "postgres://bench@127.0.0.1:" + port + "/postgres?sslmode=disable"
	server := command("postgres", "-D", p.dir, "-h", "127.0.0.1", "-p", port,
		"--unix_socket_directories=",
		fmt.Sprint("--max_connections=", 2*poolSize), // an abandoned connection lingers beside its replacement
		"--jit=off",
		"--log_min_messages=panic") // or each abandoned query is logged
	check(server.Start())
	p.cmd = server
	waitUntil("PostgreSQL to start", func() bool {
		var err error
		p.admin, err = pgx.Connect(ctx, p.url)
		return err == nil
	})
	return p
}

// giveAwayIfRoot gives dir to the user nobody and returns that user, because PostgreSQL refuses to run as root.
// It returns nil for anyone but root.
func giveAwayIfRoot(dir string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody := get(user.Lookup("nobody"))
	uid, gid := get(strconv.Atoi(nobody.Uid)), get(strconv.Atoi(nobody.Gid))
	check(os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func (p *postgres) stop() {
	if p.admin != nil {
		_ = p.admin.Close(context.Background()) // the server may have died already
	}
	if p.cmd != nil {
		// An interrupt, unlike a kill, lets the server end its children and free its shared memory.
		_ = p.cmd.Process.Signal(os.Interrupt)
		_ = p.cmd.Wait()
	}
	check(os.RemoveAll(p.dir))
}

func (p *postgres) openPool(ctx context.Context) *pgxpool.Pool {
	pool := get(pgxpool.New(ctx, fmt.Sprint(p.url, "&pool_max_conns=", poolSize)))
	for range warmConnections {
		conn := get(pool.Acquire(ctx))
		defer conn.Release() // held until all are open, or the pool would reuse it
		check(hashRows(ctx, conn.Conn(), 1))
	}
	return pool
}

// closePool also waits for the server to end the queries whose callers have left.
func (p *postgres) closePool(ctx context.Context, pool *pgxpool.Pool) {
	pool.Close()
	waitUntil("leftover queries to end", func() bool {
		const others = "select count(*) from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"
		var count int
		check(p.admin.QueryRow(ctx, others).Scan(&count))
		return count == 0
	})
}

func waitUntil(what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > postgresPatience {
			panic("gave up waiting for " + what)
		}
	}
}
