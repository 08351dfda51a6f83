! Allocatable arrays that grow by assignment, around a child process.
program arrays
  implicit none
  integer(8), allocatable :: values(:), doubled(:)
  integer :: i
  allocate(values(100000))
  do i = 1, size(values)
    values(i) = i
  end do
  values = [values, values]
  call execute_command_line("true", wait=.false.)
  doubled = 2 * values
  call move_alloc(doubled, values)
  print "(i0)", sum(values)
end program arrays
