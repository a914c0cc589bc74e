// The first and only process of the Linux that Bochs boots. It runs the replay, and sends the
// results out of the parallel port, which Bochs writes to a file.
#include <fcntl.h>
#include <sys/io.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <cstdio>

int main() {
  if (fork() == 0) {
    dup2(open("/jobs", O_RDONLY), 0);
    dup2(creat("/results", 0600), 1);
    return execl("/replay", "replay", nullptr);
  }
  int status;
  wait(&status);
  constexpr int kData = 0x378, kControl = kData + 2, kReady = 0x0c, kStrobe = 1;
  ioperm(kData, 3, 1);
  std::FILE* const results = std::fopen("/results", "rb");
  for (int byte; (byte = getc_unlocked(results)) != EOF;) {
    outb(byte, kData), outb(kReady | kStrobe, kControl), outb(kReady, kControl);
  }
  std::printf("replay ended with status %d\n", status);
  tcdrain(1);
  reboot(RB_POWER_OFF);
}
